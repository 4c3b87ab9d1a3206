//! A private PostgreSQL installation, and the user who runs its servers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::restriction::{self, Restriction, confine};

#[derive(Clone)]
pub struct Installation {
    pub bindir: PathBuf,
}

impl Installation {
    /// The installation that the calling script has staged.
    pub fn current() -> Self {
        Self::from_env("LAZY_DROP_BINDIR")
    }

    pub fn from_env(variable: &str) -> Self {
        let bindir = std::env::var_os(variable)
            .unwrap_or_else(|| panic!("{variable} is not set; start this through make"));
        Self { bindir: bindir.into() }
    }

    /// One of PostgreSQL's programs, run as the owner of the clusters' files.
    pub fn server_command(&self, program: &str) -> Command {
        self.restricted_command(program, &restriction::by_default())
    }

    /// A [`Self::server_command`] that runs under `restrictions`.
    pub fn restricted_command(&self, program: &str, restrictions: &[Restriction]) -> Command {
        let mut command = self.client_command(program);
        if restrictions.contains(&Restriction::NoProc) {
            // The dynamic linker reads $ORIGIN from /proc, and conda-forge's programs rely on it.
            command.env("LD_ORIGIN_PATH", &self.bindir);
        }
        confine(command.current_dir("/"), server_user(), restrictions);
        command
    }

    /// One of PostgreSQL's programs, run as the caller.
    pub fn client_command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bindir.join(program));
        isolate(&mut command);
        command
    }

    /// Makes a data directory. If the calling script has named a folder for them, initdb runs once
    /// for each set of arguments, and its result is copied.
    pub(crate) fn initdb(&self, args: &[String], data_dir: &Path) {
        static TEMPLATES: Mutex<BTreeMap<Vec<OsString>, PathBuf>> = Mutex::new(BTreeMap::new());
        let initdb = |dir: &Path| {
            let common = ["--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8"];
            run(self.server_command("initdb").args(common).args(args).arg(dir));
        };
        let Some(folder) = std::env::var_os("LAZY_DROP_TEMPLATES") else { return initdb(data_dir) };
        let key = args.iter().map(OsString::from).chain([self.bindir.clone().into()]).collect();
        let make = || {
            let template = server_dir(&folder).keep();
            initdb(&template);
            template
        };
        let template = TEMPLATES.lock().unwrap().entry(key).or_insert_with(make).clone();
        run(Command::new("cp").arg("-a").arg(template).arg(data_dir));
    }

    pub fn pg_config(&self, option: &str) -> String {
        run(self.client_command("pg_config").arg(option)).trim().to_owned()
    }
}

/// Keeps the caller's locale and connection variables from steering a command to another server.
pub(crate) fn isolate(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
    command.env("LC_ALL", "C")
}

/// PostgreSQL refuses to run as root, so root's servers run as `nobody`.
pub(crate) fn server_user() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().expect("user nobody"))
}

/// Lets the servers write a file or folder that the test has made.
pub fn give_to_server_user(path: &Path) {
    if let Some(user) = server_user() {
        nix::unistd::chown(path, Some(user.uid), Some(user.gid)).unwrap();
    }
}

/// A new temporary folder under `parent` that servers may write and other users may not enter.
pub fn server_dir(parent: impl AsRef<Path>) -> TempDir {
    use std::os::unix::fs::PermissionsExt;
    let dir = tempfile::Builder::new()
        .prefix("lazy_drop.")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir_in(&parent)
        .unwrap_or_else(|error| panic!("{}: {error}", parent.as_ref().display()));
    give_to_server_user(dir.path());
    dir
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}
