//! Counting a server's instructions, for costs that are too small to show in a time.

use std::fs;
use std::path::{Path, PathBuf};

use harness::Cluster;

/// Callgrind writes out a process's count, and starts anew, at each call of this SQL function.
pub const MARK: &str = "pg_postmaster_start_time";

pub struct Callgrind {
    folder: PathBuf,
}

impl Callgrind {
    pub fn new(db: &Cluster) -> Self {
        Self { folder: db.make_dir("callgrind") }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What goes before the server's own command line.
    pub fn command(&self) -> [String; 4] {
        [
            "valgrind".into(),
            "--tool=callgrind".into(),
            format!("--dump-before={MARK}"),
            format!("--callgrind-out-file={}/%p", self.folder.display()),
        ]
    }

    /// The instructions between each mark and the next, of the one process that has passed marks
    /// since the last call.
    pub fn take_counts(&self) -> Vec<f64> {
        let mut counts = Vec::new();
        for entry in fs::read_dir(&self.folder).unwrap() {
            let dump = entry.unwrap().path();
            // A dump at a mark has its number for an extension.
            let Some(number) = dump.extension() else { continue };
            let number: u32 = number.to_str().unwrap().parse().unwrap();
            let text = fs::read_to_string(&dump).unwrap();
            let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
            counts.push((number, total.expect("callgrind writes a total").parse().unwrap()));
            fs::remove_file(dump).unwrap();
        }
        counts.sort_by_key(|&(number, _)| number);
        // The first count is that of the process's start.
        counts.into_iter().skip(1).map(|(_, count)| count).collect()
    }
}
