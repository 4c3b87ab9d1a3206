//! `orphans()` and `reclaim()` in a database of many relations, and in one of a tenth as many.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};

use harness::Cluster;

use crate::lab::{Lab, Place};
use crate::load::{self, for_each};
use crate::results::Side::Lazy;

const POOL: u64 = 128;
const STEPS: [&str; 3] = ["orphans() with none", "orphans() with 1% orphans", "reclaim() of those"];

pub fn run(lab: &mut Lab) {
    let sizes = lab.scale([10_000, 100_000], [100, 1000]);
    let servers = sizes.map(|relations| (relations, with_relations(lab, relations)));
    let case = |step: &str, relations: u64| format!("{step}, {relations} relations (ms)");
    for _ in 0..2 * lab.few_rounds() {
        for &(relations, ref db) in &servers {
            let mut session = db.connect();
            let mut measure = |step: &str, sql: &str, expected: u64| {
                let time = load::milliseconds(|| assert_eq!(session.value::<u64>(sql), expected));
                lab.results.record(&case(step, relations), POOL, Lazy, time);
            };
            let [healthy, listing, reclaiming] = STEPS;
            let (count, orphans) = ("SELECT count(*) FROM lazy_drop.orphans()", relations / 100);
            measure(healthy, count, 0);
            let numbers = plant_orphans(db, orphans);
            measure(listing, count, orphans);
            let reclaim = format!("SELECT lazy_drop.reclaim(ARRAY{numbers:?}::oid[])");
            measure(reclaiming, &reclaim, orphans * 8192);
            db.drain();
            db.run("CHECKPOINT");
        }
    }
    for step in STEPS {
        let [few, many] = sizes.map(|size| lab.results.samples(&case(step, size), POOL, Lazy));
        lab.results.judge(format!("{step}: ten times the relations"), many / few, ..=13.0);
    }
}

/// A sequence is the cheapest relation to make that has a file with something in it.
fn with_relations(lab: &Lab, relations: u64) -> Cluster {
    let db = lab.server(Lazy, POOL, Place::Memory).start();
    let (mut session, batch) = (db.connect(), relations.min(1000));
    for first in 0..relations / batch {
        session.run(&for_each(batch, &format!("CREATE SEQUENCE s{first}_#")));
    }
    load::tidy(&db);
    db
}

/// Returns the numbers of the files, which lie far beyond the OID counter.
fn plant_orphans(db: &Cluster, count: u64) -> Vec<u64> {
    let directory = db.data_dir().join("base/5");
    let owner = fs::metadata(&directory).unwrap();
    let numbers = Vec::from_iter((3_000_000_000..).take(count as usize));
    for number in &numbers {
        let path = directory.join(number.to_string());
        File::create_new(&path).unwrap().set_len(8192).unwrap();
        chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    numbers
}
