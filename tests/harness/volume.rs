//! Real file systems on loop devices, whose power can be cut and whose writes can be counted.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::installation::give_to_server_user;
use crate::namespace::Namespace;
use crate::{run, wait_until};

const PLENTY_OF_INODES: u64 = 65536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Ext4,
    /// At least 300 MB.
    Xfs,
    Btrfs,
}

impl FileSystem {
    pub const ALL: [Self; 3] = [Self::Ext4, Self::Xfs, Self::Btrfs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }

    /// Leaves the file system nothing to write in the background, and root no blocks of its own.
    /// Only ext4 has a fixed number of `inodes`.
    fn mkfs_options(self, inodes: u64) -> Vec<String> {
        match self {
            Self::Ext4 => vec![
                "-m0".into(),
                "-b4096".into(),
                "-Elazy_itable_init=0,lazy_journal_init=0,nodiscard".into(),
                format!("-N{inodes}"),
            ],
            Self::Xfs | Self::Btrfs => Vec::new(),
        }
    }

    /// Why no volume of this kind can be had here, if so.
    fn obstacle(self) -> Option<String> {
        let is_listed = || {
            let known = fs::read_to_string("/proc/filesystems").unwrap_or_default();
            known.split_whitespace().any(|word| word == self.name())
        };
        let succeeds = |program, argument| {
            Command::new(program).arg(argument).output().is_ok_and(|output| output.status.success())
        };
        if !nix::unistd::Uid::effective().is_root() || !succeeds("losetup", "--find") {
            Some("it needs root and a loop device".to_owned())
        } else if !is_listed() && !succeeds("modprobe", self.name()) {
            Some(format!("the kernel has no {}", self.name()))
        } else {
            None
        }
    }
}

/// What a power cut does to the changes of names and sizes that nobody has synced.
#[derive(Clone, Copy, Debug)]
pub enum Journal {
    Lost,
    /// The file system happened to commit them. The contents of files are lost all the same.
    Committed,
}

/// A mounted file system. Only [`Self::path`] leads to it, and it goes when this process does.
pub struct Volume {
    namespace: Namespace,
    kind: FileSystem,
    image: PathBuf,
    options: String,
}

impl Volume {
    /// A volume in memory, of which only what is written takes any. Where there can be none, this
    /// says that the test is skipped.
    pub fn new(kind: FileSystem, megabytes: u64) -> Option<Self> {
        let namespace = Self::namespace_for(kind)?;
        let image = namespace.inside("image");
        Some(Self::format(namespace, kind, image, megabytes, PLENTY_OF_INODES, "noatime"))
    }

    /// An ext4 volume in memory with about so many inodes: mkfs rounds the number.
    pub fn with_inodes(megabytes: u64, inodes: u64) -> Option<Self> {
        let namespace = Self::namespace_for(FileSystem::Ext4)?;
        let image = namespace.inside("image");
        Some(Self::format(namespace, FileSystem::Ext4, image, megabytes, inodes, "noatime"))
    }

    /// A volume in the file `image`, which the caller removes. `options` are mount(8)'s.
    pub fn in_file(kind: FileSystem, megabytes: u64, image: &Path, options: &str) -> Option<Self> {
        let namespace = Self::namespace_for(kind)?;
        let volume =
            Self::format(namespace, kind, image.to_owned(), megabytes, PLENTY_OF_INODES, options);
        // Otherwise the device is as quick as the kernel's cache of the image.
        run(Command::new("losetup").arg("--direct-io=on").arg(volume.device()));
        Some(volume)
    }

    fn namespace_for(kind: FileSystem) -> Option<Namespace> {
        if let Some(obstacle) = kind.obstacle() {
            crate::skip(&obstacle);
            return None;
        }
        Some(Namespace::new("1t"))
    }

    fn format(
        namespace: Namespace,
        kind: FileSystem,
        image: PathBuf,
        megabytes: u64,
        inodes: u64,
        options: &str,
    ) -> Self {
        if !fs::metadata(&image).is_ok_and(|file| file.len() == megabytes << 20) {
            run(namespace.command("truncate").arg(format!("--size={megabytes}M")).arg(&image));
        }
        let mkfs = format!("mkfs.{}", kind.name());
        run(namespace.command(&mkfs).arg("-q").args(kind.mkfs_options(inodes)).arg(&image));
        fs::create_dir(namespace.path().join("mount")).unwrap();
        let volume = Self { namespace, kind, image, options: format!("loop,{options}") };
        volume.mount();
        fs::create_dir(volume.path()).unwrap();
        give_to_server_user(&volume.path());
        volume.sync();
        volume
    }

    fn mount_point(&self) -> PathBuf {
        self.namespace.inside("mount")
    }

    fn mount(&self) {
        let mut mount = self.namespace.command("mount");
        mount.args(["-t", self.kind.name(), "-o", &self.options]);
        run(mount.arg(&self.image).arg(self.mount_point()));
    }

    fn device(&self) -> PathBuf {
        let mut findmnt = self.namespace.command("findmnt");
        run(findmnt.args(["-no", "SOURCE"]).arg(self.mount_point())).trim().into()
    }

    /// A folder on the volume that servers may write.
    pub fn path(&self) -> PathBuf {
        self.namespace.path().join("mount/postgres")
    }

    /// Runs one of the file system's tools, with the mount point as its last argument.
    #[track_caller]
    pub fn administer(&self, program: &str, args: &[&str]) -> String {
        run(self.namespace.command(program).args(args).arg(self.mount_point()))
    }

    pub fn free_bytes(&self) -> u64 {
        let stat = nix::sys::statvfs::statvfs(&self.path()).unwrap();
        stat.blocks_available() * stat.fragment_size()
    }

    pub fn free_inodes(&self) -> u64 {
        nix::sys::statvfs::statvfs(&self.path()).unwrap().files_available()
    }

    /// Makes an ext4 volume read-only under its users, as an I/O error does: writes then fail with
    /// EROFS, also through files that are open. All that was written before stays.
    pub fn turn_read_only(&self) {
        self.administer("mount", &["-o", "remount,errors=remount-ro"]);
        self.sync();
        let settings = Path::new("/sys/fs/ext4").join(self.device().file_name().unwrap());
        fs::write(settings.join("trigger_fs_error"), "asked for by a test").unwrap();
        let error = File::create(self.path().join("probe")).expect_err("the volume is writable");
        assert_eq!(error.kind(), ErrorKind::ReadOnlyFilesystem);
    }

    /// Mounts the volume anew, and so makes it writable again. Whoever uses it must have been
    /// stopped.
    pub fn remount(&self) {
        wait_until("the volume is unmounted", || {
            let mut umount = self.namespace.command("umount");
            umount.arg(self.mount_point()).output().unwrap().status.success()
        });
        self.mount();
    }

    /// Mounts an overlay on [`Self::path`], with all that is there now as its lower layer, as in a
    /// container whose image holds a data directory. The upper layer is on this volume too.
    pub fn cover_with_overlay(&self) {
        for name in ["upper", "work"] {
            let folder = self.path().with_file_name(name);
            fs::create_dir(&folder).unwrap();
            give_to_server_user(&folder);
        }
        let root = self.mount_point().display().to_string();
        let layers = format!("lowerdir={root}/postgres,upperdir={root}/upper,workdir={root}/work");
        let mut mount = self.namespace.command("mount");
        run(mount.args(["-t", "overlay", "-o", &layers, "none", &format!("{root}/postgres")]));
    }

    /// Writes out all that the kernel holds for this volume.
    pub fn sync(&self) {
        nix::unistd::syncfs(File::open(self.path()).unwrap()).unwrap();
    }

    /// A count of the bytes that the device has been given to write. Only differences mean anything.
    pub fn bytes_written(&self) -> u64 {
        self.sectors_in_field(6) * 512
    }

    /// The same for the bytes that it has been told to discard.
    pub fn bytes_discarded(&self) -> u64 {
        self.sectors_in_field(13) * 512
    }

    fn sectors_in_field(&self, field: usize) -> u64 {
        let device = self.device();
        let stat = Path::new("/sys/block").join(device.file_name().unwrap()).join("stat");
        fs::read_to_string(stat).unwrap().split_whitespace().nth(field).unwrap().parse().unwrap()
    }

    /// Loses all that is not on the device, and mounts the volume again. For ext4 and XFS, which
    /// share the shutdown ioctl. Whoever uses the volume must have been stopped.
    pub fn cut_power(&self, journal: Journal) {
        let shutdown = match journal {
            Journal::Lost => "shutdown",
            Journal::Committed => "shutdown -f",
        };
        self.administer("xfs_io", &["-x", "-c", shutdown]);
        self.remount();
    }
}
