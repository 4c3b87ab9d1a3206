//! `lazy_drop.keep_for`: the heaps that a DROP or TRUNCATE removes are put aside, and can be restored.
//!
//! The backend describes a table before its commit (`transaction`), the worker puts its files aside
//! and publishes them (`keeper`), and `restore` reads them. The folder is the only ledger (`folder`).

mod columns;
mod describe;
mod fingerprint;
mod folder;
pub mod keeper;
mod listing;
mod publish;
mod purging;
mod reader;
mod restoring;
mod transaction;

pub use self::folder::kept_bytes;
pub use self::listing::kept_rows;
pub use self::purging::{purge, purge_database, purge_tablespace};
pub use self::restoring::{restore, restore_many};
pub use self::transaction::{after_hand_over, is_keeping, mark_kept};
use crate::event::Event;

#[inline(always)]
pub fn on(event: Event) {
    folder::on(event);
    transaction::on(event);
    purging::on(event);
}
