//! Moving a dropped file away from its name, by a hard link.

use std::fs::{self, File};
use std::io;
use std::path::Path;

/// Gives the contents of `file` the new name `link`, and leaves an empty file under the old one.
/// `spare` is an unused name beside `link`. After an error, `file` is as it was.
///
/// The old name never goes missing: that of a first segment keeps its file number taken (invariant 4),
/// and `mdunlinkfork` stops at the first gap among the others.
///
/// If `link` exists, it is taken for the work of an earlier attempt that was cut off. `linked`
/// runs between the two steps, for a fault point.
pub fn move_contents(
    file: &Path,
    link: &Path,
    spare: &Path,
    linked: impl FnOnce(),
) -> io::Result<()> {
    match fs::hard_link(file, link) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => linked(),
    }
    let replaced = File::create(spare).and_then(|_| fs::rename(spare, file));
    if replaced.is_err() {
        _ = fs::remove_file(link);
        _ = fs::remove_file(spare);
    }
    replaced
}
