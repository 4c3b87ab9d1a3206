//! `orphans()` and `reclaim()`.

mod freeing;
mod refusals;
mod rule;
mod stress;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};

use harness::{Builder, Cluster, Session, SqlError};

/// A file number that the OID counter of a test never reaches.
const UNUSED: u32 = 3_000_000_000;

fn cluster() -> Builder {
    // A tablespace inside the data directory lets a standby run on the same machine.
    Cluster::lazy().set("max_prepared_transactions", 8).set("allow_in_place_tablespaces", "on")
}

/// The path of a file in the default tablespace of database `postgres`.
fn in_database(name: impl std::fmt::Display) -> String {
    format!("base/5/{name}")
}

fn number_in(path: &str) -> u32 {
    path.rsplit('/').next().unwrap().parse().unwrap()
}

/// Puts a file of zeroes into the data directory, all at once.
fn plant(db: &Cluster, path: &str, bytes: u64) {
    let path = db.data_dir().join(path);
    let (draft, owner) = (path.with_extension("draft"), fs::metadata(db.data_dir()).unwrap());
    File::create(&draft).unwrap().set_len(bytes).unwrap();
    chown(&draft, Some(owner.uid()), Some(owner.gid())).unwrap();
    fs::rename(draft, path).unwrap();
}

/// What a standby says of a tablespace inside its data directory.
const IN_PLACE: &[&str] = &["unexpected directory entry"];

const PATHS: &str = "SELECT path FROM lazy_drop.orphans()";
const RECLAIM_ALL: &str =
    "SELECT lazy_drop.reclaim(array_agg(relfilenode)) FROM lazy_drop.orphans() WHERE reclaimable";

fn reclaim_sql(numbers: &[u32]) -> String {
    format!("SELECT lazy_drop.reclaim(ARRAY{numbers:?}::oid[])")
}

/// An error reaches the client before its transaction has given up the lock that the next caller
/// needs. The answer to another query comes after that.
#[track_caller]
fn error_of(session: &mut Session, sql: &str) -> SqlError {
    let error = session.error(sql);
    session.run("");
    error
}

#[track_caller]
fn assert_fails(session: &mut Session, sql: &str, message: &str) {
    let error = error_of(session, sql);
    assert!(error.message.contains(message), "{sql}\nfailed with {error:?}, not with {message:?}");
}
