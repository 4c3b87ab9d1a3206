//! A mount namespace, whose mounts no other test sees and which all go when its holder does.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::installation::{give_to_server_user, server_user};
use crate::server_dir;

pub(crate) struct Namespace {
    holder: Child,
    tmpfs: TempDir,
}

impl Namespace {
    /// A namespace with a tmpfs of `size`, which is written as for mount(8).
    pub fn new(size: &str) -> Self {
        let tmpfs = server_dir(std::env::temp_dir());
        let script = r#"mount -t tmpfs -o "size=$1" none "$2" && shift 2 &&
                        exec "$@" sh -c 'echo mounted && exec cat'"#;
        // Only the holder's own user can reach the mount, so root passes it to the servers' user.
        let (map_user, switch_user) = match server_user() {
            Some(user) => {
                (None, format!("setpriv --clear-groups --reuid={} --regid={}", user.uid, user.gid))
            }
            None => (Some("--map-root-user"), String::new()),
        };
        let mut holder = Command::new("unshare")
            .args(map_user)
            .args(["--mount", "sh", "-c", script, "sh", size])
            .arg(tmpfs.path())
            .args(switch_user.split_whitespace())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("could not run unshare");
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let namespace = Self { holder, tmpfs };
        assert_eq!(line, "mounted\n", "this test needs root or unprivileged user namespaces");
        give_to_server_user(&namespace.path());
        namespace
    }

    /// The tmpfs, as a process outside the namespace reaches it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.tmpfs.path().display()).into()
    }

    /// A name on the tmpfs, for a [`Self::command`].
    pub fn inside(&self, name: &str) -> PathBuf {
        self.tmpfs.path().join(name)
    }

    /// A program that runs in the namespace. Only for root.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.holder.id().to_string(), program]);
        command
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // Waiting closes the holder's input, which ends it.
        let _ = self.holder.wait();
    }
}
