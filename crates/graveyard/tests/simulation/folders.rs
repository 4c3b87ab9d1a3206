//! What is true of the kept tables, and what backends do to them.

use std::collections::BTreeMap;
use std::time::Duration;

use graveyard::grave::Claim;
use graveyard::keeping::holds::{Held, Hold, Holds};
use graveyard::keeping::news::News;
use graveyard::keeping::table::Table;

#[derive(Debug)]
pub struct KeptTable {
    pub table: Table,
    /// Those that have been put aside.
    pub bytes: u64,
    pub heaps_to_come: usize,
    pub kept_until: Duration,
    pub is_published: bool,
    pub is_purged: bool,
    /// A crash came before its publication.
    pub is_torn: bool,
    pub is_pinned: bool,
}

pub struct Folders {
    pub tables: BTreeMap<u64, KeptTable>,
    pub holds: Holds,
    pub news: News,
}

/// The one backend that restores.
const RESTORER: i32 = 7;

impl Folders {
    pub fn new() -> Self {
        let holds = Holds::new(vec![Held::UNUSED; 256].leak());
        Self { tables: BTreeMap::new(), holds, news: News::default() }
    }

    pub fn describe(&mut self, table: Table, heaps: usize, kept_until: Duration) {
        let kept = KeptTable {
            table,
            bytes: 0,
            heaps_to_come: heaps,
            kept_until,
            is_published: false,
            is_purged: false,
            is_torn: false,
            is_pinned: false,
        };
        self.tables.insert(table.id, kept);
    }

    pub fn put_aside(&mut self, claim: Claim, bytes: u64) -> &KeptTable {
        let kept = self.tables.get_mut(&claim.id.get()).unwrap();
        kept.bytes += bytes;
        kept.heaps_to_come -= 1;
        kept
    }

    pub fn pin(&mut self, id: u64) {
        let kept = self.tables.get_mut(&id).unwrap();
        let pin = Hold::Pin { id, device: kept.table.tablespace.into() };
        kept.is_pinned |= !kept.is_purged && self.holds.take(RESTORER, pin).is_ok();
    }

    pub fn end_restore(&mut self) {
        self.holds.release(RESTORER);
        self.tables.values_mut().for_each(|kept| kept.is_pinned = false);
    }

    /// Returns the bytes that are to become a grave.
    pub fn purge(&mut self, id: u64) -> u64 {
        let kept = self.tables.get_mut(&id).unwrap();
        kept.is_purged = true;
        self.news.post(kept.table);
        std::mem::take(&mut kept.bytes)
    }

    pub fn crash(&mut self) {
        self.end_restore();
        for kept in self.tables.values_mut().filter(|kept| !kept.is_published) {
            (kept.is_torn, kept.heaps_to_come) = (true, 0);
        }
    }
}
