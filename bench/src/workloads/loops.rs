//! Small tables that are made and dropped as fast as pgbench can.

use std::borrow::Borrow;
use std::cmp::Ordering;

use harness::Cluster;

use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::pgbench;
use crate::results::{Side, pool_name};
use crate::samples::Samples;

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
        let rates = |side| sizes.iter().map(move |&pool| (pool, side));
        let at = |(pool, side)| lab.results.samples(case, pool, side);
        let Some(best) = rates(Side::Stock).map(at).max_by(by_median) else { return };
        let worst = rates(Side::Lazy).map(|lazy| at(lazy) / best).min_by(by_median).unwrap();
        lab.results.judge(format!("{case}: lazy_drop's worst size / stock's best"), worst, 0.95..);
    }
}

fn by_median<T: Borrow<Samples>>(a: &T, b: &T) -> Ordering {
    a.borrow().median().total_cmp(&b.borrow().median())
}

/// Each commit waits for its WAL here, which both sides pay and tmpfs hides.
pub fn durable_commits(lab: &mut Lab) {
    let cases = [
        ("create, insert, drop; 1 client (tps)", "create_drop", 1),
        ("insert, TRUNCATE; 1 client (tps)", "truncate", 1),
    ];
    let sizes = lab.sizes(&[128, GB, 16 * GB]);
    measure(lab, &cases, &sizes, Place::Disk);
    judge_against_stock(lab, &cases, &sizes);
}

pub fn two_phase(lab: &mut Lab) {
    let case = ("create, insert, drop, in two phases; 1 client (tps)", "two_phase", 1);
    let sizes = lab.sizes(&[128, 8 * GB, 16 * GB]);
    measure(lab, &[case], &sizes, Place::Memory);
    for &pool in sizes.iter().skip(1) {
        let share = lab.results.samples(case.0, pool, Side::Lazy)
            / lab.results.samples(case.0, sizes[0], Side::Stock);
        let what = format!("lazy_drop at {} / stock at {}", pool_name(pool), pool_name(sizes[0]));
        lab.results.judge(what, share, 0.9..);
    }
}

/// Holds the loop's rate with a setting of lazy_drop's against its rate without.
pub fn with_setting(lab: &mut Lab, pool: u64, (name, value): (&str, &str), least: f64) {
    let db = lab.server(Side::Lazy, pool, Place::Memory).start();
    let cases = ["0", value]
        .map(|value| (value, format!("create, insert, drop with {name} = {value} (tps)")));
    for side in lab.many_turns(2) {
        let (value, case) = &cases[usize::from(side == Side::Lazy)];
        db.reload(name, value);
        let rate = steady_rate(lab, &db, "create_drop", 1);
        lab.results.record(case, pool, Side::Lazy, rate);
        load::tidy(&db);
    }
    let [without, with] =
        cases.map(|(_, case)| lab.results.samples(&case, pool, Side::Lazy).clone());
    lab.results.judge(format!("the loop with {name} / without"), &with / &without, least..);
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
    for &(case, script, clients) in cases {
        for round in lab.turns().chunks(2) {
            for (&pool, pair) in sizes.iter().zip(&pairs) {
                for &side in round {
                    let db = pair.of(side);
                    let rate = steady_rate(lab, db, script, clients);
                    lab.results.record(case, pool, side, rate);
                    load::assert_no_fallbacks(db);
                    load::tidy(db);
                }
            }
        }
    }
}

/// The start of a run is left out. Its backends are still loading their caches and mapping the
/// pool, and the worker, which is still gathering, has not begun to take its share of the cores.
fn steady_rate(lab: &Lab, db: &Cluster, script: &str, clients: u32) -> f64 {
    let (warm_up, seconds) = lab.scale((0.6, 2), (0.0, 1));
    let mut command = pgbench::command(db, Some(script), clients);
    let mut run = || pgbench::transactions(&mut command, seconds, &lab.options.places.memory);
    let transactions = if clients == 1 { load::on_one_core(db, run) } else { run() };
    let counted = transactions.iter().filter(|one| (warm_up..seconds.into()).contains(&one.ended));
    counted.count() as f64 / (f64::from(seconds) - warm_up)
}

fn judge_against_stock(lab: &mut Lab, cases: &[Case], sizes: &[u64]) {
    for (case, ..) in cases {
        if let Some(worst) =
            sizes.iter().map(|&pool| lab.results.ratio(case, pool)).min_by(by_median)
        {
            let what = format!("{case}: lazy_drop / stock, at the size where it is least");
            lab.results.judge(what, worst, 1.0..);
        }
    }
}
