//! Deferred drops: the hand-over of a transaction's deletes, and their replay.

mod fallbacks;
mod gates;
mod handover;
mod labels;
mod readers;
pub mod replay;

use crate::event::Event;

#[inline(always)]
pub fn on(event: Event) {
    labels::on(event);
    readers::on(event);
    gates::on(event);
    if let Event::BeforeDeletes(ending) = event {
        handover::run(ending);
    }
}
