//! Small C libraries that stand in for other people's extensions.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{run, server_dir};

pub struct Library(TempDir);

impl Library {
    /// Compiles one C file for the PostgreSQL that the calling script has staged.
    pub fn compile(source: &Path) -> Self {
        let pg_config = std::env::var_os("LAZY_DROP_PG_CONFIG")
            .expect("LAZY_DROP_PG_CONFIG is not set; start this through make");
        let headers = run(Command::new(pg_config).args(["--includedir-server", "--includedir"]));
        let library = Self(server_dir(std::env::temp_dir()));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-D_GNU_SOURCE"]);
        cc.args(headers.lines().flat_map(|folder| ["-isystem", folder]));
        run(cc.arg(source).arg("-o").arg(library.path()));
        library
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("library.so")
    }
}
