//! `lazy_drop.keep_for`: the heaps that a DROP or TRUNCATE removes are put aside, and can be restored.
//!
//! The backend describes a table before its commit (`describe`), the worker puts its files aside
//! and publishes them (`keeper`), and `restore` reads them. The folder is the only ledger (`folder`).

mod claimant;
mod describe;
mod folder;
mod keeper;
mod listing;
mod multixact;
mod purging;
mod restore;
mod settings;
mod timeline;
mod write_buffer;

pub use self::listing::kept_rows;
pub use self::purging::purge;
pub use self::restore::{restore, restore_many};
use crate::events::event::Event;
use crate::storage::claims;

pub fn install() {
    settings::define();
    claims::register(&claimant::Undo);
}

#[inline(always)]
pub fn on(event: Event) {
    folder::on(event);
    describe::on(event);
    purging::on(event);
    match event {
        Event::WorkerStarted => keeper::begin(),
        Event::WorkerExits => keeper::finish(),
        _ => {}
    }
}
