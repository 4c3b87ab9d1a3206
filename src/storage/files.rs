//! A grave's files while they are still under their own names: measuring and renaming them.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use disk::links;
use disk::trash::file_name;
use graveyard::admission::Offer;
use graveyard::grave::Grave;

use super::space;
use crate::fault;
use crate::monitoring::stats::warn_of_error;
use crate::pg::storage::dropped::Swept;
use crate::pg::storage::smgr::{self, FORK_SUFFIXES, SEGMENT_BYTES};
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;
use crate::pg::{Locator, MB};

/// Below this size, freeing a file at once costs less than renaming it.
pub const SMALL: u64 = MB;

pub fn segment_path(main: &Path, fork_suffix: &str, segment: u64) -> PathBuf {
    let mut path = main.as_os_str().to_owned();
    path.push(fork_suffix);
    if segment > 0 {
        path.push(format!(".{segment}"));
    }
    path.into()
}

/// Reads the room on the disks of measured graves.
pub fn offer(graves: Vec<Grave>) -> io::Result<Offer> {
    Offer::new(graves, space::room_beside)
}

/// A grave that is born now, and is not yet measured.
pub fn grave_of(locator: Locator) -> Grave {
    Grave { locator, dropped_at: process::timestamp(), born: process::now(), ..Grave::default() }
}

/// The size of the main fork alone.
pub fn main_fork_size(locator: Locator) -> u64 {
    let main = smgr::path(locator);
    fork_size(|segment| fs::metadata(segment_path(&main, "", segment)).map_or(0, |file| file.len()))
}

/// The grave of storage that is dropped now.
///
/// Looking for forks that are not there would cost a stream of small drops a twentieth of its
/// speed. So the maps of a small relation, which are a few blocks at most, are left out.
pub fn measure(locator: Locator) -> io::Result<Grave> {
    let main = smgr::path(locator);
    let first = fs::metadata(&main)?;
    let fork_bytes = |&suffix: &&str| {
        fork_size(|segment| match (suffix, segment) {
            ("", 0) => first.len(),
            _ => fs::metadata(segment_path(&main, suffix, segment)).map_or(0, |file| file.len()),
        })
    };
    let worth_renaming = is_worth_renaming(&first);
    let bytes =
        if worth_renaming { FORK_SUFFIXES.iter().map(fork_bytes).sum() } else { first.len() };
    Ok(Grave { bytes, device: first.dev(), worth_renaming, ..grave_of(locator) })
}

/// `mdunlink` would truncate the file, and with it what another link to it holds.
fn is_worth_renaming(file: &Metadata) -> bool {
    file.len() >= SMALL || file.nlink() > 1 && file.len() > 0
}

/// Whether a link would first copy the file, from a lower layer of overlayfs. One that has been written
/// since the server started is known to be in the upper layer.
pub fn link_would_copy(path: &Path, file: &Metadata) -> bool {
    file.mtime() <= process::server_start_time() && path.parent().is_some_and(links::is_on_overlay)
}

/// Whether the files of these graves that are worth renaming can get into the trash.
pub fn can_be_renamed(graves: &[Grave]) -> bool {
    let mut tried = BTreeSet::new();
    let big = graves.iter().filter(|grave| grave.worth_renaming).map(|grave| grave.locator);
    big.filter(|locator| tried.insert((locator.tablespace, locator.database))).all(|locator| {
        links::can_link(&smgr::path(locator), &smgr::temp_directory(locator.tablespace))
    })
}

/// Finds the first segment that is not full by doubling and then halving, so that a terabyte costs
/// twenty look-ups and not a thousand.
fn fork_size(mut segment_size: impl FnMut(u64) -> u64) -> u64 {
    let (mut full, mut last, mut last_size) = (0, 0, segment_size(0));
    while last_size >= SEGMENT_BYTES {
        (full, last) = (last + 1, 2 * last + 1);
        last_size = segment_size(last);
    }
    while full < last {
        let middle = full.midpoint(last);
        match segment_size(middle) {
            SEGMENT_BYTES.. => full = middle + 1,
            size => (last, last_size) = (middle, size),
        }
    }
    full * SEGMENT_BYTES + last_size
}

/// Moves a grave's big segments into the trash, and leaves an empty file for each. Returns the grave
/// with what is in the trash, and the bytes that are left in place for core to free.
pub fn rename(swept: &Swept, grave: &Grave) -> (Grave, u64) {
    let (mut trash, mut left) = (Grave { bytes: 0, renamed: 0, ..*grave }, 0);
    if !grave.worth_renaming {
        return (trash, grave.bytes);
    }
    let main = smgr::path(swept.locator());
    for (path, file) in FORK_SUFFIXES.iter().flat_map(|suffix| segments(&main, suffix)) {
        if !is_worth_renaming(&file) || link_would_copy(&path, &file) {
            left += file.len();
            continue;
        }
        match rename_segment(grave, &path, &mut trash.renamed) {
            Ok(()) => trash.bytes += file.len(),
            Err(error) => {
                left += file.len();
                let report = Report::for_file("rename file", &path, &error);
                warn_of_error(report.detail("The file is freed at once."));
            }
        }
    }
    (trash, left)
}

/// A fork's segments, up to the first that is not full.
fn segments(main: &Path, suffix: &str) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let mut may_go_on = true;
    (0..).map_while(move |number| {
        let path = may_go_on.then(|| segment_path(main, suffix, number))?;
        let file = fs::metadata(&path).ok()?;
        may_go_on = file.len() >= SEGMENT_BYTES;
        Some((path, file))
    })
}

fn rename_segment(grave: &Grave, segment: &Path, next_file: &mut u32) -> io::Result<()> {
    let directory = smgr::temp_directory(grave.locator.tablespace);
    fs::create_dir_all(&directory)?;
    let name = |file| directory.join(file_name(grave, file));
    // An earlier attempt at this grave may have used some names.
    while fs::exists(name(*next_file))? {
        *next_file += 1;
    }
    let (link, spare) = (name(*next_file), name(*next_file + 1));
    links::move_contents(segment, &link, &spare, || fault::point("linked"))?;
    *next_file += 1;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fork_is_measured_exactly_in_few_look_ups() {
        for full_segments in (0..70).chain([1023, 1024, 32767]) {
            for rest in [0, 8192, SEGMENT_BYTES - 8192] {
                let size = full_segments * SEGMENT_BYTES + rest;
                let mut look_ups = 0;
                let found = fork_size(|segment| {
                    look_ups += 1;
                    size.saturating_sub(segment * SEGMENT_BYTES).min(SEGMENT_BYTES)
                });
                assert_eq!(found, size);
                assert!(look_ups <= 2 * (full_segments + 1).ilog2() + 3, "{look_ups} for {size}");
            }
        }
    }
}
