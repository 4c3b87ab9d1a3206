//! What `statfs` does not show: btrfs's qgroups, the space that dirty pages have claimed on btrfs, and
//! whether a quota of users or groups is in force. It does show a project's quota.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use graveyard::room::Room;
use rustix::fs::StatFs;

/// Lowers `room` to what the limits on `directory` leave of it.
pub fn narrow(room: &mut Room, directory: &File, metadata: &Metadata, stat: &StatFs) {
    room.has_hidden_quota = if stat.f_type as u32 == libc::BTRFS_SUPER_MAGIC as u32 {
        narrow_to_btrfs(room, directory).is_err()
    } else {
        has_quota_option(metadata.dev())
    };
}

fn apply(room: &mut Room, limit: u64, used: u64) {
    (room.free, room.size) = (room.free.min(limit.saturating_sub(used)), room.size.min(limit));
}

/// How much such a quota leaves is not asked: `quotactl_fd` lies outside systemd's `@system-service`,
/// whose filter kills the process that calls it.
fn has_quota_option(device: u64) -> bool {
    /// A host with many containers has thousands of mounts, so their list is not read for each drop.
    const ANSWER_HOLDS_FOR: Duration = Duration::from_secs(10);
    static ANSWERS: Mutex<BTreeMap<u64, (Instant, bool)>> = Mutex::new(BTreeMap::new());
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(asked, answer)) = answers.get(&device)
        && asked.elapsed() < ANSWER_HOLDS_FOR
    {
        return answer;
    }
    let answer = File::open("/proc/self/mountinfo")
        .is_ok_and(|mounts| enforces_quota(BufReader::new(mounts), device));
    answers.insert(device, (Instant::now(), answer));
    answer
}

/// Whether the options of a mount of `device` turn on a quota of users or groups.
fn enforces_quota(mountinfo: impl BufRead, device: u64) -> bool {
    const OPTIONS: [&str; 5] = ["quota", "usrquota", "grpquota", "usrjquota", "grpjquota"];
    let device = format!("{}:{}", libc::major(device), libc::minor(device));
    mountinfo.split(b'\n').map_while(Result::ok).any(|line| {
        let line = String::from_utf8_lossy(&line);
        let options = line.rsplit(' ').next().unwrap_or_default();
        line.split(' ').nth(2) == Some(&device)
            && options.split([',', '=']).any(|option| OPTIONS.contains(&option))
    })
}

fn narrow_to_btrfs(room: &mut Room, directory: &File) -> io::Result<()> {
    let (sysfs, subvolume) = locate_btrfs(directory)?;
    let data = sysfs.join("allocation/data");
    let claimed = number(&data, "bytes_may_use")? + number(&data, "bytes_reserved")?;
    room.free = room.free.saturating_sub(claimed);

    let groups = match fs::read_dir(sysfs.join("qgroups")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        groups => groups?,
    };
    for group in groups {
        let group = group?.path();
        // Who belongs to a higher group cannot be seen, so each of those is taken to apply.
        let name = group.file_name().unwrap_or_default().to_string_lossy();
        let applies = name.split_once('_').is_some_and(|(level, id)| match level.parse::<u16>() {
            Ok(0) => id.parse() == Ok(subvolume),
            level => level.is_ok(),
        });
        if applies {
            narrow_to_qgroup(room, &group)?;
        }
    }
    Ok(())
}

fn narrow_to_qgroup(room: &mut Room, group: &Path) -> io::Result<()> {
    let flags = number(group, "limit_flags")?;
    for (flag, limit, used) in
        [(1, "max_referenced", "referenced"), (2, "max_exclusive", "exclusive")]
    {
        if flags & flag != 0 {
            let parts = [used, "rsv_data", "rsv_meta_pertrans", "rsv_meta_prealloc"];
            let used = parts.into_iter().map(|part| number(group, part)).sum::<io::Result<_>>()?;
            apply(room, number(group, limit)?, used);
        }
    }
    Ok(())
}

fn number(directory: &Path, file: &str) -> io::Result<u64> {
    fs::read_to_string(directory.join(file))?.trim().parse().map_err(io::Error::other)
}

/// The file system's folder in sysfs, and the id of the subvolume. Neither call needs a privilege.
fn locate_btrfs(directory: &File) -> io::Result<(PathBuf, u64)> {
    /// `btrfs_ioctl_fs_info_args` has the file system's id in its third and fourth word.
    const FS_INFO: libc::Ioctl = libc::_IOR::<[u64; 128]>(0x94, 31);
    /// `btrfs_ioctl_ino_lookup_args` begins with the subvolume and the inode.
    const INO_LOOKUP: libc::Ioctl = libc::_IOWR::<[u64; 512]>(0x94, 18);
    const ROOT_INODE: u64 = 256;
    let (mut info, mut lookup, fd) = ([0u64; 128], [0u64; 512], directory.as_raw_fd());
    lookup[1] = ROOT_INODE;
    // SAFETY: each buffer has the size that is part of its request.
    if unsafe {
        libc::ioctl(fd, FS_INFO, &mut info) < 0 || libc::ioctl(fd, INO_LOOKUP, &mut lookup) < 0
    } {
        return Err(io::Error::last_os_error());
    }
    let id = uuid::Uuid::from_slice([info[2], info[3]].map(u64::to_ne_bytes).as_flattened());
    Ok((format!("/sys/fs/btrfs/{}", id.map_err(io::Error::other)?).into(), lookup[0]))
}

#[cfg(test)]
mod tests {
    use super::enforces_quota;

    #[test]
    fn only_an_enforced_quota_of_this_device_counts() {
        let mounts = "20 1 8:1 / /quota rw - xfs /dev/sda1 rw,uqnoenforce,prjquota\n\
                      21 1 8:2 / /b rw shared:1 - xfs /dev/sda2 rw,usrquota\n\
                      22 1 8:3 / /c rw - ext4 /dev/sda3 rw,jqfmt=vfsv1,grpjquota=aquota.group\n\
                      23 1 8:4 / /d rw - xfs /dev/sda4 rw,noquota";
        let found =
            [1, 2, 3, 4].map(|minor| enforces_quota(mounts.as_bytes(), libc::makedev(8, minor)));
        assert_eq!(found, [false, true, true, false]);
    }
}
