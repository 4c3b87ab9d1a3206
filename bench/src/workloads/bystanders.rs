//! Whether other queries notice: pgbench's OLTP load, beside drops and with none.

use std::process::Command;
use std::time::{Duration, Instant};

use harness::{Cluster, FileSystem, Shutdown, Volume, run, wait_long_until};

use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::pgbench;
use crate::results::Side;
use crate::slow_disk::{self, Charge};

/// The turns of both sides, and next to each of lazy_drop's a turn with no drops.
fn with_baseline(turns: &[Side]) -> Vec<Side> {
    let round = |sides: &[Side]| match sides[0] {
        Side::Lazy => [Side::Other, Side::Lazy, Side::Stock],
        _ => [Side::Stock, Side::Lazy, Side::Other],
    };
    turns.chunks(2).flat_map(round).collect()
}

/// A server with a full pool, and the fixed rate of its OLTP load: a quarter of what it can do.
pub struct Oltp {
    pub db: Cluster,
    pool: u64,
    rate: u32,
}

impl Oltp {
    pub fn start(lab: &mut Lab, pool: u64, place: Place) -> Self {
        let mut oltp = Self { db: lab.full_server(pool, place), pool, rate: 0 };
        pgbench::create_tables(&oltp.db, lab.scale(10, 1));
        oltp.rate = pgbench::rate(&mut oltp.command(), lab.scale(5, 1)) as u32 / 4 + 1;
        lab.results.note(format!("The load is {} transactions a second.", oltp.rate));
        oltp
    }

    pub fn switch(&mut self, lab: &Lab, side: Side) {
        if lab.switch(&mut self.db, side) {
            self.db
                .run("SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')");
        }
    }

    fn command(&self) -> Command {
        let mut command = pgbench::command(&self.db, None, 4);
        command.arg("--protocol=prepared");
        command
    }

    /// Runs the load for `seconds`, and `statement` at each of the times `at`. Latency counts from
    /// when a transaction was due, so a stall is charged to all that it held up.
    /// With no side, nothing is recorded.
    pub fn observe(
        &self,
        lab: &mut Lab,
        side: Option<Side>,
        seconds: u32,
        statement: &str,
        at: &[u32],
    ) {
        let (mut command, mut session) = (self.command(), self.db.connect());
        command.args(["--rate", &self.rate.to_string()]);
        let at = if side == Some(Side::Other) { &[] } else { at };
        let start = Instant::now();
        let transactions = std::thread::scope(|scope| {
            scope.spawn(|| {
                for &second in at {
                    let due = Duration::from_secs(second.into());
                    std::thread::sleep(due.saturating_sub(start.elapsed()));
                    session.run(statement);
                }
            });
            pgbench::transactions(&mut command, seconds, &lab.options.places.memory)
        });
        load::assert_no_fallbacks(&self.db);
        if let Some(side) = side {
            pgbench::record_latencies(&mut lab.results, (self.pool, side), &transactions, at);
        }
    }

    fn judge_p99(&self, lab: &mut Lab, most: f64) {
        let p99 = |side| lab.results.samples("p99 (ms)", self.pool, side);
        lab.results.judge("p99: lazy_drop / no drops", p99(Side::Lazy) / p99(Side::Other), ..=most);
    }
}

pub fn beside_small_drops(lab: &mut Lab) {
    let seconds = lab.scale(6, 2);
    for pool in lab.sizes(&[8 * GB]) {
        let mut oltp = Oltp::start(lab, pool, Place::Memory);
        for side in with_baseline(&lab.many_turns(2)) {
            oltp.switch(lab, side);
            let statement = "CREATE TABLE x (id int); INSERT INTO x VALUES (1); DROP TABLE x";
            oltp.observe(lab, Some(side), seconds, statement, &(1..seconds).collect::<Vec<_>>());
            oltp.db.drain();
        }
        oltp.judge_p99(lab, 1.1);
    }
}

/// How one big table is dropped beside the load.
struct BigDrop {
    pool: u64,
    /// Whether its files are in the kernel's cache, as well as its pages in the pool.
    is_cached: bool,
    turns: Vec<Side>,
    /// The most that it may multiply the load's p99 by.
    most_p99: f64,
}

pub fn beside_big_drop(lab: &mut Lab) {
    BigDrop { pool: 8 * GB, is_cached: true, turns: lab.turns(), most_p99: 1.25 }.run(lab);
}

/// This drop frees disk space and no memory. A virtual machine that hands free memory back to its
/// host stalls its disk meanwhile.
pub fn beside_pooled_drop(lab: &mut Lab) {
    BigDrop { pool: 8 * GB, is_cached: false, turns: lab.turns(), most_p99: 1.25 }.run(lab);
}

/// Large enough for its reserve to be far away.
const VOLUME: u64 = 24 * GB;

pub fn on_xfs(lab: &mut Lab) {
    let image = tempfile::NamedTempFile::new_in(&lab.options.places.disk).unwrap();
    let volume = Volume::in_file(FileSystem::Xfs, VOLUME, image.path(), "noatime");
    // The space is back within seconds, so a turn has few transactions.
    BigDrop { pool: 4 * GB, is_cached: false, turns: lab.many_turns(2), most_p99: 1.25 }
        .run_on(lab, volume);
}

pub fn on_slow_disk(lab: &mut Lab) {
    on_disk_that_charges(lab, Charge::WhatItFrees);
}

pub fn on_disk_that_pays_for_discards(lab: &mut Lab) {
    on_disk_that_charges(lab, Charge::ItsWholeRange);
}

fn on_disk_that_charges(lab: &mut Lab, charge: Charge) {
    let image = tempfile::NamedTempFile::new().unwrap();
    let disk = slow_disk::mount(image.path(), VOLUME, charge, &lab.options.places.memory).ok();
    let volume = disk
        .as_ref()
        .and_then(|_| Volume::in_file(FileSystem::Ext4, VOLUME, image.path(), "noatime,discard"));
    BigDrop { pool: 4 * GB, is_cached: false, turns: lab.few_turns(), most_p99: 1.5 }
        .run_on(lab, volume);
}

impl BigDrop {
    fn run_on(&self, lab: &mut Lab, volume: Option<Volume>) {
        let Some(volume) = volume else {
            return lab.results.note("Skipped: it needs root, a loop device and FUSE.".into());
        };
        let disk = std::mem::replace(&mut lab.options.places.disk, volume.path());
        self.run(lab);
        lab.options.places.disk = disk;
    }

    fn run(&self, lab: &mut Lab) {
        for pool in lab.sizes(&[self.pool]) {
            let mut oltp = Oltp::start(lab, pool, Place::Disk);
            self.take_turns(lab, &mut oltp);
            oltp.judge_p99(lab, self.most_p99);
            let stall = lab.results.ratio("max (ms)", pool);
            lab.results.judge("worst stall: lazy_drop / stock", stall, ..=0.2);
        }
    }

    fn take_turns(&self, lab: &mut Lab, oltp: &mut Oltp) {
        let (pool, size) = (oltp.pool, lab.scale(3 * GB, 16));
        // A smaller table shows how long the runs have to be.
        self.create(&oltp.db, size / 8);
        oltp.observe(lab, None, lab.scale(4, 2), "DROP TABLE big", &[1]);
        let mut clean_ups = [8.0 * last_clean_up(&oltp.db); 2];
        for side in with_baseline(&self.turns) {
            oltp.switch(lab, side);
            let db = &oltp.db;
            // A turn with no drops leaves its table to the next, which needs no restart.
            if db.connect().holds("SELECT to_regclass('big') IS NULL") {
                self.create(db, size);
            }
            if !lab.options.quick {
                load::wait_for_calm_disk(&lab.options.places.disk);
            }
            // A release that takes stock's side has a pace of its own.
            let clean_up = &mut clean_ups[usize::from(side == Side::Stock)];
            // Stock is done within seconds, and only its worst stall is judged.
            let seconds = lab.scale(3 + if db.lazy { *clean_up as u32 } else { 7 }, 2);
            oltp.observe(lab, Some(side), seconds, "DROP TABLE big", &[lab.scale(2, 1)]);
            if db.lazy && side != Side::Other {
                *clean_up = last_clean_up(db);
                lab.results.record("until the space is back (s)", pool, side, *clean_up);
                let covered = (f64::from(seconds - 1) - 1.0) / *clean_up;
                lab.results.record("length of the run / of the clean-up", pool, side, covered);
            }
        }
    }

    fn create(&self, db: &Cluster, megabytes: u64) {
        load::create_big_table(db, megabytes);
        if !self.is_cached {
            load::uncache(db, "big");
        }
        // The update writes the full-page images that the checkpoint has made due.
        db.run("DELETE FROM big; UPDATE pgbench_accounts SET abalance = 0 WHERE aid % 30 = 0");
        run(&mut Command::new("sync"));
    }
}

/// Waits until the last drop's space is back, and returns how many seconds that took.
fn last_clean_up(db: &Cluster) -> f64 {
    // It may take the hour of `max_delay`.
    let (mut session, limit) = (db.connect(), Duration::from_secs(2 * 3600));
    wait_long_until(limit, "the space is back", || {
        session.holds("SELECT graves_waiting = 0 FROM lazy_drop.stats")
    });
    db.value(
        "SELECT extract(epoch FROM freed_at - dropped_at) FROM lazy_drop.history
         ORDER BY dropped_at DESC LIMIT 1",
    )
}

pub fn no_drops(lab: &mut Lab) {
    for pool in lab.sizes(&[GB]) {
        let mut pair = lab.pair(pool, Place::Memory, |server| server);
        pair.0.iter().for_each(|db| pgbench::create_tables(db, lab.scale(10, 1)));
        for (case, script) in
            [("read-write (tps)", "--builtin=tpcb-like"), ("-S (tps)", "--builtin=select-only")]
        {
            let rate = |db: &Cluster| pgbench::rate(pgbench::command(db, None, 4).arg(script), 1);
            for turns in lab.many_turns(8).chunks(8) {
                // Each start lays a server out anew in memory, which could favour one for good.
                for db in &mut pair.0 {
                    db.restart(Shutdown::Fast);
                    rate(db);
                }
                for &side in turns {
                    lab.results.record(case, pool, side, rate(pair.of(side)));
                }
            }
            let ratio = lab.results.ratio(case, pool);
            let noise = ratio.noise().max(0.01);
            let what = format!("{case}: lazy_drop / stock, within 1% or two standard errors");
            lab.results.judge(what, ratio, 1.0 - noise..=1.0 + noise);
        }
    }
}
