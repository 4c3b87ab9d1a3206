//! The timelines that lead to the present.

use kept::history::TimelineEntry;
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::pg::Lsn;
use crate::pg::access::xlog::flushed;
use crate::pg::utils::list;

unsafe extern "C-unwind" {
    fn readTimeLineHistory(timeline: u32) -> *mut pg_sys::List;
}

/// Core's `TimeLineHistoryEntry`.
#[repr(C)]
struct HistoryEntry {
    timeline: u32,
    begin: Lsn,
    end: Lsn,
}

/// Each timeline that leads to the present, with its end. Empty in recovery.
pub fn timelines() -> Vec<TimelineEntry> {
    let Some((current, now)) = flushed() else { return Vec::new() };
    // SAFETY: core returns a list of such entries, in the memory of the calling query.
    unsafe {
        let entries = list::cells(pg_guard_ffi_boundary(|| readTimeLineHistory(current)));
        let entries = entries.iter().map(|cell| &*cell.ptr_value.cast::<HistoryEntry>());
        let end = |entry: &HistoryEntry| if entry.timeline == current { now } else { entry.end };
        entries.map(|entry| TimelineEntry { timeline: entry.timeline, end: end(entry) }).collect()
    }
}
