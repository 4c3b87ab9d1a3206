//! `lazy_drop.keep_for`, `restore` and `purge`.

mod after_update;
pub mod crashes;
mod damage;
mod describing;
mod fallbacks;
mod hosts;
mod keeping;
mod pins;
mod putback;
mod random;
mod recipes;
mod restoring;
mod types;

use std::path::PathBuf;

use harness::{Builder, Cluster, Session};

use crate::support::*;

pub fn cluster() -> Builder {
    Cluster::lazy().set("lazy_drop.keep_for", "1h")
}

/// Makes `name` with 300 rows in as many blocks, one of them with a TOASTed value.
pub fn create_rich(session: &mut Session, name: &str) {
    session.run(&create_sql(name, 300));
    session.run(&format!(
        "ALTER TABLE {name} ADD body text;
         UPDATE {name} SET body = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n) WHERE id = 7"
    ));
}

pub fn digest(session: &mut Session, table: &str) -> String {
    session.value(&format!(
        "SELECT count(*), md5(string_agg(r::text, '' ORDER BY r::text)) FROM {table} r"
    ))
}

/// Makes a table with [`create_rich`] and drops it. Returns its id and its digest.
pub fn keep_rich(session: &mut Session, name: &str) -> (u64, String) {
    create_rich(session, name);
    let before = digest(session, name);
    session.run(&format!("DROP TABLE {name}"));
    (id_of(session, name), before)
}

pub fn id_of(session: &mut Session, table: &str) -> u64 {
    session.value(&format!("SELECT max(id) FROM lazy_drop.kept WHERE table_name = '{table}'"))
}

pub fn restore_sql(id: u64) -> String {
    format!("SELECT lazy_drop.restore({id}, 'restored')")
}

#[track_caller]
pub fn assert_restores(session: &mut Session, id: u64, expected: &str) {
    session.run(&format!("BEGIN; {}", restore_sql(id)));
    assert_eq!(digest(session, "restored"), expected);
    session.run("ROLLBACK");
}

/// What psql prints of the server's warnings and errors, for statements in one connection.
fn said_to_client(db: &Cluster, statements: &[&str]) -> String {
    let commands = statements.iter().flat_map(|sql| ["-c", sql]);
    String::from_utf8(db.client("psql").arg("-Xq").args(commands).output().unwrap().stderr).unwrap()
}

fn kept_names(db: &Cluster) -> Vec<String> {
    db.connect().run("SELECT table_name FROM lazy_drop.kept ORDER BY id")
}

/// Returns once the worker has let a table expire that was dropped after this call began.
fn wait_for_an_expiry(db: &Cluster) {
    let name = format!("brief_{}", fastrand::u32(..));
    db.run(&format!("CREATE TABLE {name} AS SELECT 1"));
    db.run(&format!("SET lazy_drop.keep_for = '1ms'; DROP TABLE {name}"));
    db.wait_for(&format!(
        "SELECT count(*) = 1 FROM lazy_drop.history WHERE table_name = '{name}' AND cause = 'expiry'"
    ));
}

fn chmod(mode: &str, path: &std::path::Path) {
    harness::run(std::process::Command::new("chmod").arg(mode).arg(path));
}

/// Those of the default tablespace.
fn kept_folder(db: &Cluster) -> PathBuf {
    db.data_dir().join("base/pgsql_tmp_kept/pgsql_tmp")
}

fn kept_files(db: &Cluster) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(kept_folder(db)).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn wait_until_published(db: &Cluster) {
    harness::wait_until("all is published", || {
        kept_files(db).iter().all(|file| file.extension().unwrap() != "new")
    });
}

/// Runs one query string through psql. Returns the rows, and what else the client was told.
fn psql(db: &Cluster, sql: &str) -> (String, String) {
    let output = db.client("psql").args(["-XAtqc", sql]).output().unwrap();
    let [rows, said] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (rows, said)
}
