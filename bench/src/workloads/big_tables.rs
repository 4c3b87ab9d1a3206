//! How long the client waits for the drop of one big table.

use crate::lab::{GB, Lab, Pair, Place};
use crate::load;
use crate::results::{Side, pool_name};

/// What comes before, and what is timed.
const DROP: [&str; 2] = ["", "DROP TABLE big"];

pub fn one_drop(lab: &mut Lab) {
    for pool in lab.sizes(&[4 * GB]) {
        let pair = lab.pair(pool, Place::Disk, |server| server);
        measure(lab, pool, 100.0, DROP, &pair, None);
    }
}

pub fn prepared_drop(lab: &mut Lab) {
    let steps = ["BEGIN; DROP TABLE big; PREPARE TRANSACTION 'big'", "COMMIT PREPARED 'big'"];
    for pool in lab.sizes(&[4 * GB]) {
        let pair = lab.pair(pool, Place::Disk, |server| server);
        measure(lab, pool, 100.0, steps, &pair, None);
    }
}

pub fn drop_database(lab: &mut Lab) {
    let cases = [
        (0, "an empty database (ms)"),
        (lab.scale(3 * GB, 16), "a database of 3 GB that is not in shared_buffers (ms)"),
    ];
    for pool in lab.sizes(&[128]) {
        let pair = lab.pair(pool, Place::Disk, |server| server);
        for side in lab.turns() {
            let db = pair.of(side);
            for (size, case) in cases {
                db.run("CREATE DATABASE app");
                load::create_big_table_in(&mut db.connect_to("app"), size);
                harness::run(&mut std::process::Command::new("sync"));
                let time = load::time(&mut db.connect(), "DROP DATABASE app");
                lab.results.record(case, pool, side, time);
                load::assert_no_fallbacks(db);
                db.drain();
            }
        }
        let [empty, big] =
            cases.map(|(_, case)| lab.results.samples(case, pool, Side::Lazy).clone());
        lab.results.judge("lazy_drop: 3 GB / empty", &big / &empty, ..=1.5);
    }
}

pub fn remote_apply(lab: &mut Lab) {
    for pool in lab.sizes(&[GB]) {
        let primaries = lab.pair(pool, Place::Disk, |server| server);
        let standbys = Side::BOTH.map(|side| {
            let primary = primaries.of(side);
            let standby = lab.server(side, pool, Place::Disk).standby_of(primary);
            primary.configure("synchronous_commit", "remote_apply");
            primary.reload("synchronous_standby_names", "*");
            standby
        });
        measure(lab, pool, 5.0, DROP, &primaries, Some(&Pair(standbys)));
    }
}

fn measure(
    lab: &mut Lab,
    pool: u64,
    gain: f64,
    [before, timed]: [&str; 2],
    primaries: &Pair,
    standbys: Option<&Pair>,
) {
    let size = lab.scale(3 * GB, 16);
    let case = format!("DROP TABLE of {} (ms)", pool_name(size));
    for side in lab.few_turns() {
        let (primary, standby) = (primaries.of(side), standbys.map(|pair| pair.of(side)));
        load::create_big_table(primary, size);
        if let Some(standby) = standby {
            standby.catch_up(primary);
            standby.run("CHECKPOINT");
        }
        let mut session = primary.connect();
        // A first drop loads the connection's caches.
        session.run("CREATE TABLE small (id int, pad char(450)); DROP TABLE small");
        primary.drain();
        // The worker syncs after that drop, and the next commit would queue behind it at the disk.
        harness::run(&mut std::process::Command::new("sync"));
        session.run(before);
        lab.results.record(&case, pool, side, load::time(&mut session, timed));
        for db in standby.into_iter().chain([primary]) {
            load::assert_no_fallbacks(db);
            db.drain();
        }
    }
    lab.results.judge_gain(&case, pool, gain);
}
