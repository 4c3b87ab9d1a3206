//! The one sequence by which the worker and replay reap graves: flush WAL, sweep, rename.

use graveyard::grave::Grave;

use super::files;
use crate::pg::Lsn;
use crate::pg::dropped::{Dropped, Pinned, Sweep, Swept};
use crate::undo;

/// Once its sweep is done, it renames one grave's big files for each item that is taken.
pub struct Reaping {
    pub sweep: Sweep,
    graves: std::vec::IntoIter<Grave>,
}

pub struct Reaped {
    /// What is left for core's unlink, and its size.
    pub swept: Swept,
    pub bytes_in_place: u64,
    /// The grave, with the files and bytes that are in the trash.
    pub trash: Grave,
}

impl Reaping {
    /// # Safety
    /// As for [`Dropped::new`].
    pub unsafe fn begin(graves: Vec<Grave>, record_end: Lsn) -> Self {
        let storage = graves.iter().map(|grave| grave.locator).collect();
        // SAFETY: by the caller's promise.
        let dropped = unsafe { Dropped::new(storage, record_end) };
        let mut sweep = dropped.flush();
        graves
            .iter()
            .filter(|grave| grave.kept.is_some())
            .for_each(|grave| sweep.write_out(grave.locator));
        Self { sweep, graves: graves.into_iter() }
    }
}

impl Iterator for Reaping {
    type Item = Result<Reaped, Pinned>;

    fn next(&mut self) -> Option<Self::Item> {
        let (swept, grave) = (self.sweep.next_swept()?, self.graves.next()?);
        Some(swept.map(|swept| {
            let grave = undo::keeper::put_aside(&swept, grave);
            let (trash, bytes_in_place) = files::rename(&swept, &grave);
            Reaped { swept, bytes_in_place, trash }
        }))
    }
}
