//! Whether a drop lies in this server's past. In any other history its transaction ids, and the
//! OIDs of its types and its owner, may mean something else.

use crate::description::Seal;

/// A timeline that the server has been on, and where it left it or now stands.
pub struct TimelineEntry {
    pub timeline: u32,
    pub end: u64,
}

pub fn includes(history: &[TimelineEntry], seal: &Seal) -> bool {
    history.iter().any(|entry| entry.timeline == seal.timeline && seal.lsn <= entry.end)
}
