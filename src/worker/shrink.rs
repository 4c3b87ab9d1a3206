//! One step of shrinking, in a thread: a slow disk holds up neither another disk nor a checkpoint.

use disk::shrinking::{ShrinkStep, Shrinking, TrashedGrave};
use disk::threads::{self, Job, Lane};
use graveyard::grave::Grave;
use graveyard::planner::step::{Cut, Shrunk};
use graveyard::queue::SlotId;

use crate::fault;
use crate::pg::access::xlog;
use crate::pg::storage::smgr;
use crate::storage::{shared, trash};

pub struct Shrink(Job<(Shrunk, Shrinking)>);

impl Shrink {
    pub fn begin(device: u64, graves: &[(SlotId, Grave)], cut: Cut) -> Self {
        let locate = |&(id, grave): &(SlotId, Grave)| TrashedGrave {
            id,
            grave,
            directory: smgr::temp_directory(grave.locator.tablespace),
        };
        let graves = graves.iter().map(locate).collect();
        let step = ShrinkStep { device, graves, cut, fsync: xlog::fsync() };
        Self(threads::start(Lane::Shrink(device), step))
    }

    /// None until it has ended.
    pub fn poll(&self) -> Option<Shrunk> {
        let (shrunk, shrinking) = self.0.result()?;
        trash::report(shrinking);
        if shrunk.bytes > 0 {
            fault::point("shrunk");
        }
        shared::end_graves(|graveyard| graveyard.note_shrunk(&shrunk.graves));
        Some(shrunk)
    }
}
