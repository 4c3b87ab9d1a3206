//! Small tables that are made and dropped as fast as pgbench can.

use std::cmp::Ordering;

use harness::Cluster;

use crate::lab::{GB, Lab, Place};
use crate::load;
use crate::pgbench;
use crate::results::{Side, pool_name};
use crate::samples::Samples;

#[derive(Clone, Copy)]
struct Case {
    what: &'static str,
    script: &'static str,
    clients: u32,
}

fn case(what: &'static str, script: &'static str, clients: u32) -> Case {
    Case { what, script, clients }
}

pub fn commits(lab: &mut Lab) {
    let cases = [
        case("create, insert, drop; 1 client (tps)", "create_drop", 1),
        case("create, insert, drop; 8 clients (tps)", "create_drop", 8),
        case("insert, TRUNCATE; 1 client (tps)", "truncate", 1),
        case("insert, TRUNCATE; 8 clients (tps)", "truncate", 8),
    ];
    let sizes = lab.sizes(&[8, 32, 128, GB, 8 * GB, 16 * GB]);
    // With no storage to drop, this shows what a large pool costs by itself.
    let control = case("create and drop a view; 8 clients (tps)", "create_drop_view", 8);
    measure(lab, &[&cases[..], &[control]].concat(), &sizes, Place::Memory);
    judge_against_stock(lab, &cases, &sizes);
    for Case { what, .. } in cases {
        let at = |pool, side| lab.results.samples(what, pool, side).clone();
        let stock = sizes.iter().map(|&pool| at(pool, Side::Stock));
        let Some(best) = stock.max_by(by_median) else { return };
        let worst =
            sizes.iter().map(|&pool| &at(pool, Side::Lazy) / &best).min_by(by_median).unwrap();
        lab.results.judge(format!("{what}: lazy_drop's worst size / stock's best"), worst, 0.95..);
    }
}

fn by_median(a: &Samples, b: &Samples) -> Ordering {
    a.median().total_cmp(&b.median())
}

/// Each commit waits for its WAL here, which both sides pay and tmpfs hides.
pub fn durable_commits(lab: &mut Lab) {
    let cases = [
        case("create, insert, drop; 1 client (tps)", "create_drop", 1),
        case("insert, TRUNCATE; 1 client (tps)", "truncate", 1),
    ];
    let sizes = lab.sizes(&[128, GB, 16 * GB]);
    measure(lab, &cases, &sizes, Place::Disk);
    judge_against_stock(lab, &cases, &sizes);
}

pub fn two_phase(lab: &mut Lab) {
    let case = case("create, insert, drop, in two phases; 1 client (tps)", "two_phase", 1);
    let sizes = lab.sizes(&[128, 8 * GB, 16 * GB]);
    measure(lab, &[case], &sizes, Place::Memory);
    for &pool in sizes.iter().skip(1) {
        let share = lab.results.samples(case.what, pool, Side::Lazy)
            / lab.results.samples(case.what, sizes[0], Side::Stock);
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
        let (value, case) = &cases[side.index()];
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
        case("CREATE, ROLLBACK (tps)", "create_rollback", 1),
        case("TRUNCATE, ROLLBACK (tps)", "truncate_rollback", 1),
    ];
    let sizes = lab.sizes(&[128, 8 * GB]);
    measure(lab, &cases, &sizes, Place::Disk);
    judge_against_stock(lab, &cases, &sizes);
}

fn measure(lab: &mut Lab, cases: &[Case], sizes: &[u64], place: Place) {
    let pairs = lab.pairs(sizes, place, |server| server);
    pairs.iter().for_each(|(_, pair)| pair.run(&load::for_each(8, "CREATE TABLE t# (id int)")));
    for &Case { what, script, clients } in cases {
        for round in lab.turns().chunks(2) {
            for &(pool, ref pair) in &pairs {
                for &side in round {
                    let db = pair.of(side);
                    let rate = steady_rate(lab, db, script, clients);
                    lab.results.record(what, pool, side, rate);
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
    for Case { what, .. } in cases {
        let ratios = sizes.iter().map(|&pool| lab.results.ratio(what, pool));
        let Some(worst) = ratios.min_by(by_median) else { return };
        let what = format!("{what}: lazy_drop / stock, at the size where it is least");
        lab.results.judge(what, worst, 1.0..);
    }
}
