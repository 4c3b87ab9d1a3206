//! The worker's care of kept tables, with a check of each of the ledger's decisions.

use std::time::Duration;

use graveyard::keeping::ledger::{Clocks, Leaving, Ledger, Reason};
use graveyard::keeping::pressure::Reading;
use graveyard::keeping::table::{Size, Table};
use graveyard::pending;

use crate::folders::KeptTable;
use crate::server::Server;

const MOST_TABLES: usize = 6;
const PER_PUBLICATION: Duration = Duration::from_millis(120);
const PER_WITHDRAWAL: Duration = Duration::from_millis(3);

pub struct Keeper {
    ledger: Ledger,
    /// Each with the time at which its thread is done.
    publishing: Option<(Duration, Vec<Table>)>,
    withdrawing: Option<(Duration, Vec<Leaving>)>,
}

impl Default for Keeper {
    fn default() -> Self {
        Self { ledger: Ledger::with_limit(MOST_TABLES), publishing: None, withdrawing: None }
    }
}

impl Keeper {
    pub fn start(server: &mut Server) -> Self {
        let mut keeper = Self::default();
        server.folders.holds.end_leaving();
        server.folders.tables.values().for_each(|kept| keeper.note(kept));
        keeper
    }

    pub fn note(&mut self, kept: &KeptTable) {
        let size = Size { bytes: kept.bytes, files: 1 };
        self.ledger.note(kept.table, kept.table.tablespace.into(), size).unwrap();
        if kept.is_purged {
            self.ledger.note_lost(kept.table.id, Reason::Purged);
        } else if kept.is_torn {
            self.ledger.note_lost(kept.table.id, Reason::Incomplete);
        }
    }

    /// Returns whether it must come back.
    pub fn tick(&mut self, server: &mut Server) -> bool {
        self.collect(server);
        for table in server.folders.news.take().expect("no run purges so many") {
            if let Some(kept) = server.folders.tables.get(&table.id) {
                self.note(kept);
            }
        }
        if self.publishing.is_none() && self.ledger.has_unpublished() {
            self.publish(server);
        }
        if self.withdrawing.is_none() && !self.ledger.is_empty() {
            self.withdraw(server);
        }
        !self.ledger.is_empty() || self.withdrawing.is_some()
    }

    fn publish(&mut self, server: &Server) {
        let graves = server.graveyard.copy_graves(0, usize::MAX).unwrap_or_default();
        let unreaped = graves.iter().filter(|(_, grave)| !grave.is_reaped());
        let tables = self
            .ledger
            .begin_publishing(unreaped.filter_map(|(_, grave)| Some(grave.claim?.id.get())));
        for kept in tables.iter().map(|table| &server.folders.tables[&table.id]) {
            assert!(kept.heaps_to_come == 0 && !kept.is_torn, "published a part of {kept:?}");
        }
        self.publishing = (!tables.is_empty()).then_some((server.now + PER_PUBLICATION, tables));
    }

    fn withdraw(&mut self, server: &mut Server) {
        let read = |device: u64| {
            let bytes = pending::load(server.graveyard.pending(), device).pending;
            let room = server.disks[device as usize].room();
            Reading { device, room, in_graves: Size { bytes, files: 0 } }
        };
        let readings: Vec<_> =
            self.ledger.volumes().iter().map(|volume| read(volume.device)).collect();
        let clocks = Clocks { monotonic: server.now, wall: server.now.as_micros() as i64 };
        let holds = &mut server.folders.holds;
        let leaving = self.ledger.decide(holds, &readings, clocks, &server.settings).leaving;
        for Leaving { table, reason, .. } in &leaving {
            let kept = &server.folders.tables[&table.id];
            let is_justified = match reason {
                Reason::Expired => {
                    !kept.is_pinned && kept.kept_until.as_micros() <= server.now.as_micros()
                }
                Reason::Purged => kept.is_purged,
                Reason::Incomplete => kept.is_torn,
                Reason::TooMany => !kept.is_pinned && server.folders.tables.len() > MOST_TABLES,
                Reason::Shortage(_) => {
                    server.disks[table.tablespace as usize].room().free
                        < server.settings.min_free_space
                }
            };
            assert!(is_justified, "gave up {kept:?} as {reason:?}");
        }
        self.withdrawing = (!leaving.is_empty()).then_some((server.now + PER_WITHDRAWAL, leaving));
    }

    fn collect(&mut self, server: &mut Server) {
        let now = server.now;
        if let Some((_, tables)) = self.publishing.take_if(|(end, _)| *end <= now) {
            for Table { id, .. } in tables {
                if let Some(kept) = server.folders.tables.get_mut(&id) {
                    kept.is_published = true;
                    self.ledger.note_published(id, kept.kept_until.as_micros() as i64);
                }
            }
        }
        if let Some((_, leaving)) = self.withdrawing.take_if(|(end, _)| *end <= now) {
            for Leaving { table, reason, .. } in leaving {
                let kept = &server.folders.tables[&table.id];
                let may_be_pinned = !matches!(reason, Reason::Expired | Reason::TooMany);
                assert!(may_be_pinned || !kept.is_pinned, "pinned on its way out: {kept:?}");
                let is_complete = kept.heaps_to_come == 0;
                server.purge(table.id);
                if is_complete {
                    server.folders.tables.remove(&table.id);
                    self.ledger.forget(table.id);
                }
            }
            server.folders.holds.end_leaving();
        }
    }
}
