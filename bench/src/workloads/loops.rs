//! Small tables that are made and dropped as fast as pgbench can.

use harness::Cluster;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::results::Side;

/// What is measured, its script, and the number of clients.
type Case = (&'static str, &'static str, u32);

pub fn commits(lab: &mut Lab) {
    let cases = [
        ("create, insert, drop; 1 client (tps)", "create_drop", 1),
        ("create, insert, drop; 8 clients (tps)", "create_drop", 8),
        ("insert, TRUNCATE; 1 client (tps)", "truncate", 1),
        ("insert, TRUNCATE; 8 clients (tps)", "truncate", 8),
    ];
    let sizes = lab.sizes(&[8, 32, 128, GB, 8 * GB, 16 * GB]);
    // With no storage to drop, this shows what a large pool costs by itself.
    let control = ("create and drop a view; 8 clients (tps)", "create_drop_view", 8);
    measure(lab, &[&cases[..], &[control]].concat(), &sizes, Place::Memory);
    judge_against_stock(lab, &cases, &sizes);
    for (case, ..) in cases {
        let medians = |side| {
            sizes.iter().map(|&pool| lab.results.median(case, pool, side)).collect::<Vec<_>>()
        };
        let best = medians(Side::Stock).into_iter().fold(f64::NAN, f64::max);
        let worst = medians(Side::Lazy).into_iter().fold(f64::NAN, f64::min);
        lab.results.judge(
            format!("{case}: lazy_drop's worst size / stock's best"),
            worst / best,
            0.95..,
        );
    }
}

pub fn rollbacks(lab: &mut Lab) {
    let cases = [
        ("CREATE, ROLLBACK (tps)", "create_rollback", 1),
        ("TRUNCATE, ROLLBACK (tps)", "truncate_rollback", 1),
    ];
    let sizes = lab.sizes(&[128, 8 * GB]);
    measure(lab, &cases, &sizes, Place::Disk);
    judge_against_stock(lab, &cases, &sizes);
}

/// All sizes run at once, on pools that are hardly touched, so that they too are interleaved.
fn measure(lab: &mut Lab, cases: &[Case], sizes: &[u64], place: Place) {
    let pairs: Vec<_> = sizes.iter().map(|&pool| lab.pair(pool, place, |server| server)).collect();
    pairs.iter().for_each(|pair| pair.run(&load::for_each(8, "CREATE TABLE t# (id int)")));
    // The first touch of each page of shared memory is slow.
    for db in pairs.iter().flat_map(|pair| &pair.0).filter(|_| !lab.options.quick) {
        load::rate(&mut load::pgbench(db, Some(cases[0].1), 8), 1);
        load::tidy(db);
    }
    for &(case, script, clients) in cases {
        for round in lab.turns().chunks(2) {
            for (&pool, pair) in sizes.iter().zip(&pairs) {
                for &side in round {
                    let db = pair.of(side);
                    lab.results.record(case, pool, side, rate(db, script, clients));
                    load::assert_no_fallbacks(db);
                    load::tidy(db);
                }
            }
        }
    }
}

/// A single client and its backend take turns, and share one core here. Apart, the time that it
/// takes to wake an idle core would vary by more than all that is measured.
fn rate(db: &Cluster, script: &str, clients: u32) -> f64 {
    let all = sched_getaffinity(None).unwrap();
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    // pgbench and the new backend inherit it. The worker is running already, and keeps all cores.
    let allow = |cores: &CpuSet| {
        for process in [None, Pid::from_raw(db.postmaster_pid())] {
            sched_setaffinity(process, cores).unwrap();
        }
    };
    allow(if clients == 1 { &one } else { &all });
    let rate = load::rate(&mut load::pgbench(db, Some(script), clients), 1);
    allow(&all);
    rate
}

fn judge_against_stock(lab: &mut Lab, cases: &[Case], sizes: &[u64]) {
    for (case, ..) in cases {
        let worst =
            sizes.iter().map(|&pool| lab.results.ratio(case, pool)).fold(f64::NAN, f64::min);
        lab.results.judge(
            format!("{case}: lazy_drop / stock, at the size where it is least"),
            worst,
            1.0..,
        );
    }
}
