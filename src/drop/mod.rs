//! Deferred drops: the hand-over of a transaction's deletes, and their replay.

mod database;
mod gates;
mod handover;
mod labels;
mod outcome;
mod prepared;
mod readers;
mod records;
pub mod replay;

pub use labels::adopt as adopt_label;
pub use prepared::for_each_remembered;

use crate::events::event::Event;

#[inline(always)]
pub fn on(event: Event) {
    labels::on(event);
    readers::on(event);
    gates::on(event);
    database::on(event);
    prepared::on(event);
    if let Event::BeforeDeletes(ending) = event {
        handover::run(ending);
    }
}
