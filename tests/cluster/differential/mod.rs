//! Seeded random work on stock and on lazy_drop, which must give the same results and errors.
//!
//! `make soak` runs new seeds for as long as it is asked to.

mod readers;
mod standby_reader;
mod storage;
mod temp;
mod vacuum;

use fastrand::Rng;

fn run_seed(seed: u64) {
    storage::run(seed);
    temp::run(seed);
    readers::run(seed);
    vacuum::run(seed);
}

#[test]
fn storage() {
    // Between them these have both pool sizes, both WAL levels, and full-page writes on and off.
    [0, 3, 6].into_iter().for_each(storage::run);
}

#[test]
fn temp_tables() {
    (0..3).for_each(temp::run);
}

#[test]
fn readers() {
    (0..2).for_each(readers::run);
}

#[test]
fn vacuum() {
    (0..2).for_each(vacuum::run);
}

#[test]
#[ignore = "make soak"]
fn soak() {
    crate::support::soak(run_seed);
}

/// Picks a statement by weight, and fills in `$a` and `$b` with names and `$n` with a number.
fn pick(random: &mut Rng, statements: &[(u32, &str)], names: &[&str]) -> String {
    let mut ticket = random.u32(..statements.iter().map(|(weight, _)| weight).sum::<u32>());
    let (_, sql) = (statements.iter())
        .find(|(weight, _)| ticket.checked_sub(*weight).map(|rest| ticket = rest).is_none())
        .unwrap();
    let [a, b] = [(); 2].map(|()| *random.choice(names).unwrap());
    let n = random.choice([1, 2, 10, 40, 1500]).unwrap();
    sql.replace("$a", a).replace("$b", b).replace("$n", &n.to_string())
}
