//! A file system small enough to fill.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::installation::{give_to_server_user, server_user};
use crate::server_dir;

/// A tmpfs in a mount namespace of its own, which needs no privilege and goes when its holder does.
pub struct SmallDisk {
    holder: Child,
    mount_point: TempDir,
}

impl SmallDisk {
    /// `size` is written as for mount(8): `64m`, `2g`. Only what is used takes memory.
    pub fn new(size: &str) -> Self {
        let mount_point = server_dir(std::env::temp_dir());
        let script = r#"mount -t tmpfs -o "size=$1" none "$2" && shift 2 &&
                        exec "$@" sh -c 'echo mounted && exec cat'"#;
        // Only the holder's own user can reach the mount, so root passes it to the servers' user.
        let (namespace, switch_user) = match server_user() {
            Some(user) => {
                (None, format!("setpriv --clear-groups --reuid={} --regid={}", user.uid, user.gid))
            }
            None => (Some("--map-root-user"), String::new()),
        };
        let mut holder = Command::new("unshare")
            .args(namespace)
            .args(["--mount", "sh", "-c", script, "sh", size])
            .arg(mount_point.path())
            .args(switch_user.split_whitespace())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("could not run unshare");
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let disk = Self { holder, mount_point };
        assert_eq!(line, "mounted\n", "this test needs root or unprivileged user namespaces");
        give_to_server_user(&disk.path());
        disk
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount_point.path().display()).into()
    }

    pub fn free_bytes(&self) -> u64 {
        let stat = nix::sys::statvfs::statvfs(&self.path()).unwrap();
        stat.blocks_available() * stat.fragment_size()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Waiting closes the holder's input, which ends it.
        let _ = self.holder.wait();
    }
}
