//! `lazy_drop.keep_for`: the heaps that a DROP or TRUNCATE removes are put aside, and can be restored.
//!
//! The backend describes a table before its commit (`describe`), its files are moved (`put_aside`),
//! the worker publishes them and later gives them up (`keeper`), and `restore` reads them, under a pin
//! (`pins`). The folder is the only lasting record (`folder`). Beside the rows lie the definitions of all
//! that their transaction dropped (`record`), with which `undo` puts it all back (`putback`).

mod board;
mod claimant;
mod describe;
mod extending;
mod folder;
mod full_disks;
mod giving_up;
mod keeper;
mod listing;
mod multixact;
mod pins;
mod purging;
mod put_aside;
mod putback;
mod record;
mod restore;
mod room;
mod settings;
mod timeline;
mod views;
mod write_buffer;

pub use self::extending::keep_longer;
pub use self::full_disks::note_full_disk;
pub use self::purging::purge;
pub use self::putback::{primitives, undo, undo_plan};
pub use self::record::is_running as is_recording;
pub use self::restore::{restore, restore_many};
pub use self::views::{kept_by_database_rows, kept_rows};
use crate::events::event::Event;
use crate::storage::claims;

pub fn install() {
    settings::define();
    claims::register(&claimant::Undo);
}

#[inline(always)]
pub fn on(event: Event) {
    folder::on(event);
    board::on(event);
    full_disks::on(event);
    pins::on(event);
    record::on(event);
    putback::step_guard::on(event);
    describe::on(event);
    purging::on(event);
    match event {
        Event::WorkerStarted => keeper::begin(),
        Event::WorkerExits => keeper::finish(),
        _ => {}
    }
}
