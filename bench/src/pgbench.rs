//! Running pgbench, and reading what it reports.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use harness::{Cluster, run};

use crate::results::{Results, Side, Timeline};
use crate::samples::Samples;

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
    let (_, line) = output.split_once("\ntps = ").expect("pgbench reports its rate");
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

/// Records the percentiles of a run, less its first second, and its worst latency over time. `drops`
/// are the seconds at which those came.
pub fn record_latencies(
    results: &mut Results,
    (pool, side): (u64, Side),
    transactions: &[Transaction],
    drops: &[u32],
) {
    let (mut latencies, mut worst) = (Samples::default(), BTreeMap::new());
    for Transaction { due, ended } in transactions.iter().filter(|one| one.ended >= 1.0) {
        let latency = (ended - due) * 1e3;
        latencies.0.push(latency);
        let slice = worst.entry((due * 20.0) as u32).or_insert(0.0);
        *slice = latency.max(*slice);
    }
    for (case, percent) in
        [("p50 (ms)", 50.0), ("p99 (ms)", 99.0), ("p99.9 (ms)", 99.9), ("max (ms)", 100.0)]
    {
        results.record(case, pool, side, latencies.percentile(percent));
    }
    let latencies =
        worst.into_iter().map(|(slice, latency)| (f64::from(slice) / 20.0, latency)).collect();
    let drops = drops.iter().copied().map(f64::from).collect();
    results.add_timeline(Timeline { side, latencies, drops });
}
