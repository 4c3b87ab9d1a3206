//! The names of the databases that were dropped last, for the graves and the history that they leave.

use crate::events::event::Event;
use crate::pg::catalog::name::QualifiedName;
use crate::pg::catalog::pg_database;
use crate::pg::storage::shmem::{Locked, Region, room_for};
use crate::pg::utils::mcxt::OrRaise;

const REMEMBERED: usize = 1024;

type Dropped = Option<(u32, QualifiedName)>;

/// The newest first.
static NAMES: Region<Locked<&'static mut [Dropped]>> =
    Region::new(c"lazy_drop databases", || room_for::<Dropped>(REMEMBERED));

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => NAMES.request(),
        Event::SharedMemoryCreated => NAMES.create(|arena| {
            let names = arena.slice(REMEMBERED, || None);
            arena.locked(names)
        }),
        Event::DatabaseDropped(database) => {
            let dropped = pg_database::name(database).map(|name| (database.to_u32(), name));
            let mut names = NAMES.get().lock();
            names.rotate_right(1);
            names[0] = dropped;
        }
        _ => {}
    }
}

/// By OID. A DROP DATABASE that failed is among them.
pub fn all() -> rustc_hash::FxHashMap<u32, QualifiedName> {
    let _memory = memory::set_aside(8 * room_for::<Dropped>(REMEMBERED)).or_raise();
    NAMES.get().lock().iter().rev().flatten().copied().collect()
}
