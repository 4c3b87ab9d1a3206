//! `undo` and `undo_plan`.

mod accidents;
mod core_tables;
mod indexes;
mod owners;
mod random;
mod recording;
mod refusals;

use std::collections::BTreeMap;

use super::*;

/// A schema like a real application's, with rows. Its owner is `app`.
const SHOP: &str = include_str!("shop.sql");

/// What `pg_dump` prints, by the heading of each entry. The lines of a table's data are sorted.
type Dump = BTreeMap<String, Vec<String>>;

fn dump(db: &Cluster, database: &str) -> Dump {
    let output = db.client("pg_dump").args(["--encoding=UTF8", database]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (mut entries, mut heading) = (Dump::new(), String::new());
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if line.starts_with("-- Name: ") || line.starts_with("-- Data for Name: ") {
            heading = line.to_owned();
        } else if !["", "--"].contains(&line) && !line.contains("restrict ") {
            entries.entry(heading.clone()).or_default().push(line.to_owned());
        }
    }
    for (heading, lines) in &mut entries {
        if heading.starts_with("-- Data") {
            lines.sort();
        }
    }
    entries
}

fn differences(before: &Dump, after: &Dump) -> BTreeMap<String, String> {
    let differing =
        before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    let show = |key: &String| {
        format!(
            "{:.900} became {:.900}",
            format!("{:?}", before.get(key)),
            format!("{:?}", after.get(key))
        )
    };
    differing.map(|key| (key.clone(), show(key))).collect()
}

#[track_caller]
fn assert_same(before: &Dump, after: &Dump, context: &str) {
    let differences = differences(before, after);
    assert!(differences.is_empty(), "{context}: {differences:#?}");
}

/// Runs statements as one transaction, and returns its id.
#[track_caller]
fn accident(session: &mut Session, sql: &str) -> u64 {
    session.value(&format!("{sql}; SELECT pg_current_xact_id()"))
}

fn undo_sql(xid: u64, more: &str) -> String {
    format!("SELECT * FROM lazy_drop.undo('{xid}'{more})")
}

fn problems(session: &mut Session, xid: u64) -> Vec<String> {
    session.run(&format!(
        "SELECT object || ': ' || problem FROM lazy_drop.undo_plan('{xid}') WHERE problem IS NOT NULL"
    ))
}

fn skipping_problems(xid: u64) -> String {
    let all = format!("SELECT object FROM lazy_drop.undo_plan('{xid}') WHERE problem IS NOT NULL");
    undo_sql(xid, &format!(", skip => ARRAY({all})"))
}
