//! What `statfs` does not show: the quotas of users and groups, btrfs's qgroups, and the space that
//! dirty pages have claimed on btrfs. It does show a project's quota.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use graveyard::room::Room;
use rustix::fs::StatFs;

/// Lowers `room` to what the limits on `directory` leave of it.
pub fn narrow(room: &mut Room, directory: &File, metadata: &Metadata, stat: &StatFs) {
    let is_read = if stat.f_type as u32 == libc::BTRFS_SUPER_MAGIC as u32 {
        narrow_to_btrfs(room, directory).is_ok()
    } else {
        narrow_to_owner(room, directory, metadata).is_ok() || {
            let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
            !enforces_quota(&String::from_utf8_lossy(&mounts), metadata.dev())
        }
    };
    room.has_hidden_quota = !is_read;
}

fn apply(room: &mut Room, limit: u64, used: u64) {
    (room.free, room.size) = (room.free.min(limit.saturating_sub(used)), room.size.min(limit));
}

/// Fails on a kernel before 5.14, and in a container that forbids the call.
fn narrow_to_owner(room: &mut Room, directory: &File, owner: &Metadata) -> io::Result<()> {
    /// Unlike `Q_GETQUOTA`, this does not wait for a file system that is frozen. All kinds answer it.
    const Q_XGETQUOTA: libc::c_int = 0x5803;
    const SECTOR: u64 = 512;
    for (kind, id) in [(0, owner.uid()), (1, owner.gid())] {
        let (mut quota, command) = ([0u64; 14], libc::QCMD(Q_XGETQUOTA, kind));
        // SAFETY: the kernel fills in an `fs_disk_quota`, which has this size.
        let result = unsafe {
            libc::syscall(libc::SYS_quotactl_fd, directory.as_raw_fd(), command, id, &raw mut quota)
        };
        if result == 0 {
            // A soft limit turns hard after its grace time.
            let [_, hard, soft, _, _, used, ..] =
                quota.map(|sectors| sectors.saturating_mul(SECTOR));
            [hard, soft]
                .into_iter()
                .filter(|&limit| limit > 0)
                .for_each(|limit| apply(room, limit, used));
            continue;
        }
        // Quotas of this kind are off, or the owner has none.
        let error = io::Error::last_os_error();
        if !matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)) {
            return Err(error);
        }
    }
    Ok(())
}

/// Whether the options of a mount of `device` turn on a quota of users or groups.
fn enforces_quota(mountinfo: &str, device: u64) -> bool {
    const OPTIONS: [&str; 5] = ["quota", "usrquota", "grpquota", "usrjquota", "grpjquota"];
    let device = format!("{}:{}", libc::major(device), libc::minor(device));
    (mountinfo.lines().filter(|line| line.split(' ').nth(2) == Some(&device)))
        .flat_map(|line| line.rsplit(' ').take(1).flat_map(|options| options.split([',', '='])))
        .any(|option| OPTIONS.contains(&option))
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
        let found = [1, 2, 3, 4].map(|minor| enforces_quota(mounts, libc::makedev(8, minor)));
        assert_eq!(found, [false, true, true, false]);
    }
}
