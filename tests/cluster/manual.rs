//! The manual's own SQL, run as it is printed.

use std::fs;

use harness::Cluster;

use crate::support::*;

/// The first block of SQL in a page that holds `text`.
pub fn manual_sql(page: &str, text: &str) -> String {
    let page = fs::read_to_string(repository().join(page)).unwrap();
    let mut blocks = page.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(text)).expect(text).to_owned()
}

#[test]
fn the_readme_s_first_example_runs_and_its_probe_drops_storage_and_leaves_none() {
    let db = Cluster::lazy().start();
    let mut session = db.connect();
    session.run(&manual_sql("README.md", "lazy_drop_probe"));
    db.drain();
    assert_eq!(db.stat("graves_reaped"), 100);
    assert!(session.holds("SELECT to_regclass('lazy_drop_probe') IS NULL"));

    for table in ["events_2024", "events_2025_01", "orders"] {
        session.run(&format!("CREATE TABLE {table} AS SELECT generate_series(1, 7) AS id"));
    }
    session.run_each(&manual_sql("README.md", "keep_for").lines().collect::<Vec<_>>());
    assert_eq!(session.value::<u64>("SELECT count(*) FROM orders"), 7);
    session.run("SELECT lazy_drop.purge(id) FROM lazy_drop.kept");
    db.check();
}
