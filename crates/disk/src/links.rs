//! Hard links: moving a dropped file away from its name, and second names for files that may be live.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const SPARE_LINK_PREFIX: &str = "pgsql_tmp_lazy_drop.link.";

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

/// A name for a second link to a file that may be live. Nothing is ever done to it but to unlink it,
/// or to rename it into the trash once the file's own name is gone. It begins with `pgsql_tmp`, so
/// backups skip it and the postmaster removes it when it starts.
pub fn spare_link_name(number: usize) -> String {
    format!("{SPARE_LINK_PREFIX}{}.{number}", std::process::id())
}

pub fn is_spare_link(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(SPARE_LINK_PREFIX.as_bytes())
}

/// Whether a folder is on overlayfs, where `link` first copies a file that is in a lower layer.
pub fn is_on_overlay(directory: &Path) -> bool {
    let stat = rustix::fs::statfs(directory);
    stat.is_ok_and(|stat| stat.f_type as u32 == libc::OVERLAYFS_SUPER_MAGIC as u32)
}

/// Whether `file`, which may be live, can get a second name in `directory`. That folder is made if
/// it is missing. Nothing but a try can tell: a file system may have no hard links, and a link
/// crosses neither a mount nor the border of a project's quota.
pub fn can_link(file: &Path, directory: &Path) -> bool {
    if fs::create_dir_all(directory).is_err() {
        return false;
    }
    if file.parent().is_some_and(is_on_overlay) {
        return is_on_overlay(directory);
    }
    let link = directory.join(spare_link_name(usize::MAX));
    let is_linked = fs::hard_link(file, &link).is_ok();
    _ = fs::remove_file(link);
    is_linked
}

/// Links `file`, which may be live, as `link`. False if that fails, or if the file's count of links
/// does not rise: the count could then not tell that someone else has a link too.
pub fn add_counted_link(file: &Path, link: &Path) -> bool {
    let count = || fs::metadata(file).map(|file| file.nlink());
    let Ok(before) = count() else { return false };
    let has_risen = fs::hard_link(file, link).is_ok() && count().is_ok_and(|after| after > before);
    if !has_risen {
        _ = fs::remove_file(link);
    }
    has_risen
}
