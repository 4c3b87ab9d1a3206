//! Counting the drops that are left to core, and warning of them.

use graveyard::fallback::Fallback;

use crate::pg::Locator;
use crate::pg::report::Report;
use crate::storage::{files, space};
use crate::{settings, shared, stats};

pub fn count(reason: Fallback, deletes: &[Locator]) {
    let may_warn = stats::count_fallback(reason);
    if let Some(hint) = reason.hint().filter(|_| may_warn) {
        let shortage = shortage(deletes).map_or(String::new(), |shortage| shortage + " ");
        Report::new(format!("lazy_drop is not deferring drops because {}", reason.reason()))
            .detail(shortage + "Nothing is lost, but such drops are as slow as without lazy_drop.")
            .hint(hint)
            .warn();
    }
}

fn shortage(deletes: &[Locator]) -> Option<String> {
    let (offer, settings) = (files::offer(deletes).ok()?, settings::current());
    shared::read(|graveyard| offer.shortage(graveyard.pending(), &settings)).map(space::describe)
}
