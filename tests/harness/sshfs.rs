//! A FUSE file system on which every file claims to have one link. It speaks SFTP to a local
//! `sftp-server` through a pair of sockets, so there is no ssh and no network.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use crate::installation::{give_to_server_user, server_user};
use crate::namespace::Namespace;
use crate::restriction::confine;
use crate::wait_until;

pub struct Sshfs {
    namespace: Namespace,
    processes: [Child; 2],
}

impl Sshfs {
    /// Where there can be none, this says that the test is skipped.
    pub fn new() -> Option<Self> {
        if server_user().is_none() || !Path::new("/dev/fuse").exists() {
            crate::skip("it needs root and FUSE");
            return None;
        }
        let namespace = Namespace::new("4g");
        for name in ["files", "mount"] {
            fs::create_dir(namespace.path().join(name)).unwrap();
            give_to_server_user(&namespace.path().join(name));
        }
        let (client_end, server_end) = UnixStream::pair().unwrap();
        let mut server = Command::new("/usr/lib/openssh/sftp-server");
        confine(&mut server, server_user(), &[]);
        let mut client = namespace.command("sshfs");
        client.args(["-f", "-o", "passive,allow_other,dir_cache=no"]);
        client.arg(format!(":{}", namespace.path().join("files").display()));
        client.arg(namespace.inside("mount"));
        let processes = [spawn_on(client, client_end), spawn_on(server, server_end)];

        let sshfs = Self { namespace, processes };
        let device = |path: PathBuf| path.metadata().unwrap().dev();
        wait_until("sshfs is mounted", || device(sshfs.path()) != device(sshfs.namespace.path()));
        Some(sshfs)
    }

    /// A folder that servers may write.
    pub fn path(&self) -> PathBuf {
        self.namespace.path().join("mount")
    }
}

fn spawn_on(mut command: Command, socket: UnixStream) -> Child {
    let socket = OwnedFd::from(socket);
    command.stdin(socket.try_clone().unwrap()).stdout(socket);
    command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

impl Drop for Sshfs {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
