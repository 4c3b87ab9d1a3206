//! One step of shrinking, in a thread: a slow disk holds up neither another disk nor a checkpoint.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use graveyard::cost::SYNCS_PER_STEP;
use graveyard::grave::Grave;
use graveyard::planner::step::{Cut, Shrunk};
use graveyard::queue::SlotId;

use super::job::Job;
use crate::pg::{smgr, wal};
use crate::storage::journal;
use crate::storage::shrinking::Shrinking;
use crate::{fault, shared};

#[derive(Clone)]
struct Order {
    device: u64,
    /// Each with the folder of its files.
    graves: Vec<(SlotId, Grave, PathBuf)>,
    cut: Cut,
    fsync: bool,
}

pub struct Shrink(Job<(Shrunk, Shrinking)>);

impl Shrink {
    pub fn begin(device: u64, graves: &[(SlotId, Grave)], cut: Cut) -> Self {
        let locate = |&(id, grave): &(SlotId, Grave)| {
            (id, grave, smgr::temp_directory(grave.locator.tablespace))
        };
        let graves = graves.iter().map(locate).collect();
        // SAFETY: `carry_out` uses only the parts of `Shrinking` that call nothing of core's.
        Self(unsafe { Job::start(carry_out, Order { device, graves, cut, fsync: wal::fsync() }) })
    }

    /// None until it has ended.
    pub fn poll(&self) -> Option<Shrunk> {
        let (shrunk, shrinking) = self.0.result()?;
        shrinking.report();
        if shrunk.bytes > 0 {
            fault::point("shrunk");
        }
        shared::end_graves(|graveyard| graveyard.note_shrunk(&shrunk.graves));
        Some(shrunk)
    }
}

fn carry_out(Order { device, mut graves, cut, fsync }: Order) -> (Shrunk, Shrinking) {
    let synced = graves.first().map(|(.., directory)| directory.clone());
    let synced = synced.filter(|_| fsync && matches!(cut, Cut::Timed { .. }));
    let probe = matches!(cut, Cut::Timed { probe: true, .. });
    let probe = synced.as_deref().filter(|_| probe).map(|directory| time(|| commit(directory)));
    let mut shrinking = Shrinking::default();
    let took = time(|| {
        for (_, grave, directory) in &mut graves {
            match cut {
                Cut::Unwritten => shrinking.cut_unwritten(directory, grave),
                Cut::Timed { bytes, .. } | Cut::Unpaced { bytes } => {
                    shrinking.cut(directory, grave, bytes)
                }
            }
        }
        // ext4 sends its discards once a commit is over, so it is the next that waits for them.
        if let Some(directory) = &synced {
            for _ in 0..SYNCS_PER_STEP {
                commit(directory);
            }
        }
    });
    let graves = graves.into_iter().map(|(id, grave, _)| (id, grave)).collect();
    (Shrunk { device, graves, bytes: shrinking.freed, took, probe }, shrinking)
}

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// Much of a truncation's cost falls on the journal's commit. A sync of the file itself would write
/// its dirty pages. Nothing depends on the result.
fn commit(directory: &Path) {
    _ = journal::commit(directory);
}
