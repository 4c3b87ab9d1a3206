//! Running pgbench, and reading what it reports.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use harness::{Cluster, run};

pub fn create_tables(db: &Cluster, scale: u32) {
    run(db.client("pgbench").args(["--initialize", "--quiet", "--scale", &scale.to_string()]));
}

/// pgbench with one of `bench/scripts`, or with its own script if there is none.
pub fn command(db: &Cluster, script: Option<&str>, clients: u32) -> Command {
    let mut command = db.client("pgbench");
    command.args(["--no-vacuum", "--client", &clients.to_string()]);
    if let Some(script) = script {
        command
            .arg("--file")
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("scripts/{script}.sql")));
    }
    command
}

/// Runs pgbench for some seconds, and returns its transactions a second.
pub fn rate(pgbench: &mut Command, seconds: u32) -> f64 {
    let output = run(pgbench.args(["--time", &seconds.to_string()]));
    let line = output
        .lines()
        .find_map(|line| line.strip_prefix("tps = "))
        .expect("pgbench reports its rate");
    line.split(' ').next().unwrap().parse().unwrap()
}

/// In seconds, counted from the start of pgbench.
pub struct Transaction {
    /// When it began or, at a fixed rate, should have.
    pub due: f64,
    pub ended: f64,
}

/// Runs pgbench for some seconds, with its log in a new folder under `scratch`.
pub fn transactions(pgbench: &mut Command, seconds: u32, scratch: &Path) -> Vec<Transaction> {
    let logs = tempfile::tempdir_in(scratch).unwrap();
    pgbench.args(["--log", "--time", &seconds.to_string()]);
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    run(pgbench.arg("--log-prefix").arg(logs.path().join("log")));
    let read = |line: &str| {
        let fields: Vec<f64> = line.split(' ').map(|field| field.parse().unwrap()).collect();
        let ended = fields[4] - start + fields[5] / 1e6;
        Transaction { due: ended - fields[2] / 1e6, ended }
    };
    let log = fs::read_dir(logs.path()).unwrap().next().expect("pgbench writes a log");
    fs::read_to_string(log.unwrap().path()).unwrap().lines().map(read).collect()
}
