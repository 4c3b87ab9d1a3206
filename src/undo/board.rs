//! What backends and the worker tell each other of kept tables, in shared memory: holds and news.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use graveyard::checkpoint::WorkerProcess;
use graveyard::keeping::holds::{Held, Holds};
use graveyard::keeping::ledger::MOST_TABLES;
use graveyard::keeping::news::News;
use graveyard::keeping::table::Table;

use crate::events::event::Event;
use crate::pg::storage::shmem::{Locked, Region, room_for};
use crate::storage::shared;

/// Enough for one restore of all tables, and for smaller ones beside it.
pub const MOST_HOLDS: usize = MOST_TABLES + 2000;

struct Contents {
    holds: Holds,
    news: News,
}

struct Board {
    contents: Locked<Contents>,
    /// Spares a worker that keeps nothing the lock.
    has_news: AtomicBool,
}

static BOARD: Region<Board> =
    Region::new(c"lazy_drop kept tables", || room_for::<Held>(MOST_HOLDS));

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => BOARD.request(),
        Event::SharedMemoryCreated => BOARD.create(|arena| {
            let holds = Holds::new(arena.slice(MOST_HOLDS, || Held::UNUSED));
            let contents = arena.locked(Contents { holds, news: News::default() });
            Board { contents, has_news: false.into() }
        }),
        _ => {}
    }
}

/// `work` runs under the lock.
pub fn with_holds<T>(work: impl FnOnce(&mut Holds) -> T) -> T {
    work(&mut BOARD.get().contents.lock().holds)
}

/// Has the worker look at a table's files again.
pub fn post(table: Table) {
    let board = BOARD.get();
    board.contents.lock().news.post(table);
    if !board.has_news.swap(true, SeqCst) {
        shared::read(|graveyard| {
            if let Some(worker) = graveyard.worker() {
                worker.wake();
            }
        });
    }
}

pub fn has_news() -> bool {
    BOARD.get().has_news.load(SeqCst)
}

/// None if any table may have changed.
pub fn take_news() -> Option<Vec<Table>> {
    let board = BOARD.get();
    board.has_news.store(false, SeqCst);
    board.contents.lock().news.take()
}
