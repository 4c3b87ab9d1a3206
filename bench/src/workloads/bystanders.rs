//! Whether other queries notice: pgbench's OLTP load, beside drops and with none.

use std::process::Command;
use std::time::{Duration, Instant};

use harness::{Cluster, FileSystem, Shutdown, Volume, run};

use crate::lab::{GB, Lab, Place, switch};
use crate::load;
use crate::results::Side;
use crate::{pgbench, slow_disk};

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
        if let Some(side) = side {
            pgbench::record_latencies(&mut lab.results, (self.pool, side), &transactions, at);
        }
    }

    fn judge_p99(&self, lab: &mut Lab, most: f64) {
        load::assert_no_fallbacks(&self.db);
        let p99 = |side| lab.results.samples("p99 (ms)", self.pool, side);
        lab.results.judge("p99: lazy_drop / no drops", p99(Side::Lazy) / p99(Side::Other), ..=most);
    }
}

pub fn beside_small_drops(lab: &mut Lab) {
    let seconds = lab.scale(6, 2);
    for pool in lab.sizes(&[8 * GB]) {
        let oltp = Oltp::start(lab, pool, Place::Memory);
        for side in with_baseline(&lab.many_turns(2)) {
            switch(&oltp.db, side);
            let statement = "CREATE TABLE x (id int); INSERT INTO x VALUES (1); DROP TABLE x";
            oltp.observe(lab, Some(side), seconds, statement, &(1..seconds).collect::<Vec<_>>());
            oltp.db.drain();
        }
        oltp.judge_p99(lab, 1.1);
    }
}

pub fn beside_big_drop(lab: &mut Lab) {
    beside_table(lab, 8 * GB, |_| {});
}

/// The table is in the pool but not in the kernel's cache, so its drop frees disk space and no
/// memory. A virtual machine that hands free memory back to its host stalls its disk meanwhile.
pub fn beside_pooled_drop(lab: &mut Lab) {
    beside_table(lab, 8 * GB, |db| load::uncache(db, "big"));
}

/// Large enough for its reserve to be far away.
const VOLUME: u64 = 24 * GB;

pub fn on_xfs(lab: &mut Lab) {
    let image = tempfile::NamedTempFile::new_in(&lab.options.places.disk).unwrap();
    on_volume(lab, Volume::in_file(FileSystem::Xfs, VOLUME, image.path(), "noatime"));
}

pub fn on_slow_disk(lab: &mut Lab) {
    let image = tempfile::NamedTempFile::new().unwrap();
    let disk = slow_disk::mount(image.path(), VOLUME, &lab.options.places.memory).ok();
    let volume = disk
        .as_ref()
        .and_then(|_| Volume::in_file(FileSystem::Ext4, VOLUME, image.path(), "noatime,discard"));
    on_volume(lab, volume);
}

/// The files are out of the kernel's cache, so that the disk alone is measured.
fn on_volume(lab: &mut Lab, volume: Option<Volume>) {
    let Some(volume) = volume else {
        return lab.results.note("Skipped: it needs root, a loop device and FUSE.".into());
    };
    let disk = std::mem::replace(&mut lab.options.places.disk, volume.path());
    beside_table(lab, 4 * GB, |db| load::uncache(db, "big"));
    lab.options.places.disk = disk;
}

fn beside_table(lab: &mut Lab, pool: u64, prepare: fn(&Cluster)) {
    let back = "until the space is back (s)";
    for pool in lab.sizes(&[pool]) {
        let oltp = Oltp::start(lab, pool, Place::Disk);
        let (db, size) = (&oltp.db, lab.scale(3 * GB, 16));
        let create = |size| {
            load::create_big_table(db, size);
            prepare(db);
            // The update writes the full-page images that the checkpoint has made due.
            db.run("DELETE FROM big; UPDATE pgbench_accounts SET abalance = 0 WHERE aid % 30 = 0");
            run(&mut Command::new("sync"));
        };
        let last_clean_up = || {
            db.wait_for("SELECT graves_waiting = 0 FROM lazy_drop.stats");
            db.value::<f64>("SELECT extract(epoch FROM freed_at - dropped_at) FROM lazy_drop.history ORDER BY dropped_at DESC LIMIT 1")
        };
        // A smaller table shows how long the runs have to be.
        create(size / 8);
        oltp.observe(lab, None, lab.scale(4, 2), "DROP TABLE big", &[1]);
        let mut clean_up = 8.0 * last_clean_up();
        for side in with_baseline(&lab.few_turns()) {
            switch(db, side);
            // A turn with no drops leaves its table to the next.
            if db.connect().holds("SELECT to_regclass('big') IS NULL") {
                create(size);
            }
            if !lab.options.quick {
                load::wait_for_calm_disk(&lab.options.places.disk);
            }
            // Stock is done within seconds, and only its worst stall is judged.
            let seconds = lab.scale(3 + if side == Side::Stock { 7 } else { clean_up as u32 }, 2);
            oltp.observe(lab, Some(side), seconds, "DROP TABLE big", &[lab.scale(2, 1)]);
            if side == Side::Lazy {
                clean_up = last_clean_up();
                lab.results.record(back, pool, side, clean_up);
                let covered = (f64::from(seconds - 1) - 1.0) / clean_up;
                lab.results.record("length of the run / of the clean-up", pool, side, covered);
            }
        }
        oltp.judge_p99(lab, 1.25);
        let stall = lab.results.ratio("max (ms)", pool);
        lab.results.judge("worst stall: lazy_drop / stock", stall, ..=0.2);
    }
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
