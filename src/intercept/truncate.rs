//! Repeated TRUNCATE. Core cuts storage of the current subtransaction in place, with a scan of the
//! pool for the heap, each index and TOAST. Disguised as older, such a table gets new storage
//! instead, and the old becomes a grave at commit.

use pgrx::pg_sys::{self, Oid};

use crate::graveyard::counters::Counter;
use crate::graveyard::grave::{Grave, Label};
use crate::graveyard::state::Offer;
use crate::pg::catalog::Class;
use crate::pg::local::Local;
use crate::pg::relation::NewStorage;
use crate::pg::{BLOCK, MB, pool};
use crate::{graveyard, settings};

/// In a smaller pool, a scan costs less than new files and catalog rows.
const LEAST_POOL: u64 = 1024 * MB;
/// What one transaction may hold on disk until it ends.
const MOST_BYTES: u64 = 128 * MB;
/// Each new file leaves a version of a row in pg_class, which slows the look-ups that follow.
const MOST_TRUNCATES: u32 = 1000;

#[derive(Default)]
struct Spent {
    bytes: u64,
    truncates: u32,
}

static SPENT: Local<Spent> = Local::new(Spent { bytes: 0, truncates: 0 });
static DISGUISED: Local<Vec<NewStorage>> = Local::new(Vec::new());

/// Called as a TRUNCATE statement names `table`, whose storage is that of `relations`.
pub fn avoid_scan(table: Oid, relations: &[Class]) {
    let is_plain =
        |class: &Class| class.kind() == pg_sys::RELKIND_RELATION && class.locator().is_some();
    if settings::repeated_truncate()
        && pool::size() as u64 * BLOCK >= LEAST_POOL
        && relations.first().is_some_and(is_plain)
        && let Some(storage) = NewStorage::find(table)
        && can_afford(relations)
    {
        // SAFETY: the hooks call `end_disguises` around every statement and on every abort.
        unsafe { storage.disguise() };
        DISGUISED.with(|disguised| disguised.push(storage));
    }
}

/// Spends from the transaction's allowance, if that and the disk (invariant 7) have room.
fn can_afford(relations: &[Class]) -> bool {
    let graves =
        relations.iter().filter_map(Class::locator).map(|locator| Grave::new(locator, Label::NONE));
    let Ok(offer) = Offer::measure(graves.collect()) else { return false };
    let (held, truncates) = SPENT.with(|spent| (spent.bytes, spent.truncates));
    let affordable = truncates < MOST_TRUNCATES
        && held + offer.bytes() <= MOST_BYTES
        && graveyard::lock().disk_has_room_for(&offer, held);
    if affordable {
        SPENT
            .with(|spent| *spent = Spent { bytes: held + offer.bytes(), truncates: truncates + 1 });
    }
    affordable
}

/// If a trigger runs a utility statement before core has truncated the tables, that statement sees
/// them as they are, and core then cuts them in place after all.
pub fn end_disguises() {
    while let Some(storage) = DISGUISED.with(Vec::pop) {
        // SAFETY: the abort callbacks, the latest that this runs, come before the cache's clean-up.
        let renewed = unsafe { storage.unmask() };
        Counter::RepeatedTruncates.add(renewed.into());
    }
}

pub fn end_transaction() {
    SPENT.with(std::mem::take);
}
