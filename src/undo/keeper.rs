//! The worker's part. It shows `graveyard::keeping` how things stand, and has the threads publish and
//! withdraw the tables that it chooses.

use std::time::Duration;

use disk::kept::files::Files;
use disk::kept::publish::{Candidate, Outcome, Publication};
use disk::kept::withdraw::{Removed, Withdrawal, Withdrawn};
use disk::threads::{self, Job, Lane};
use graveyard::fallback::Fallback;
use graveyard::keeping::holds::Holds;
use graveyard::keeping::ledger::{Clocks, Ledger, MOST_TABLES, Reason, Volume};
use graveyard::keeping::pressure::Reading;
use graveyard::keeping::table::{BATCH, Size, Table};
use graveyard::pending;
use graveyard::planner::TICK;
use graveyard::room::Room;

use super::listing::label;
use super::{board, folder, full_disks, giving_up};
use crate::monitoring::label::Cause;
use crate::monitoring::stats::warn_of_error;
use crate::pg::Locator;
use crate::pg::access::xlog;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::storage::shared;
use crate::{fault, settings};

/// How long after a failure the folders are read again, to take up the tables that it concerned.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Each publication begins with a pass over all graves. The next waits this long for each of them, so
/// that the passes take a small share of a big round.
const PAUSE_PER_GRAVE: Duration = Duration::from_micros(5);

#[derive(Default)]
struct Keeper {
    ledger: Ledger,
    publishing: Option<Job<Vec<(Files, Outcome)>>>,
    withdrawing: Option<Job<Vec<Withdrawn>>>,
    /// The worker ticks far more often during a round.
    next_look: Duration,
    next_publication: Duration,
    next_listing: Option<Duration>,
}

/// It outlives an error, for the worker's exit. It is out of here while it calls into core.
static KEEPER: Local<Option<Keeper>> = Local::new(None);

fn with_keeper<T>(work: impl FnOnce(&mut Keeper) -> T) -> T {
    struct Borrowed(Keeper);
    impl Drop for Borrowed {
        fn drop(&mut self) {
            KEEPER.with(|slot| *slot = Some(std::mem::take(&mut self.0)));
        }
    }
    work(&mut Borrowed(KEEPER.with(Option::take).unwrap_or_default()).0)
}

/// Takes up what an earlier worker, or an earlier run of the server, has left.
pub fn begin() {
    board::with_holds(Holds::end_leaving);
    for tablespace in smgr::tablespaces() {
        disk::kept::listing::remove_spare_links(&folder::directory(tablespace));
    }
    with_keeper(Keeper::list_folders);
}

/// For a table that the worker has put aside. False if there was no memory to note it.
pub fn note(files: &Files) -> bool {
    with_keeper(|keeper| keeper.note(files))
}

/// Returns how long the worker may sleep, if it must come back.
pub fn tick() -> Option<Duration> {
    if KEEPER.with(|keeper| keeper.as_ref().is_none_or(Keeper::is_idle)) && !board::has_news() {
        return None;
    }
    with_keeper(|keeper| {
        keeper.collect();
        let now = process::now();
        if now >= keeper.next_look {
            keeper.next_look = now + TICK;
            keeper.read_news();
            if keeper.withdrawing.is_none() && keeper.next_listing.is_some_and(|time| now >= time) {
                keeper.list_folders();
            }
            if now >= keeper.next_publication {
                keeper.publish();
            }
            keeper.withdraw();
        }
        Some(keeper.next_look - now)
    })
}

/// For the worker's exit, once the graves are reaped. An unpublished table would not survive a restart.
pub fn finish() {
    wait_for_backends();
    with_keeper(|keeper| {
        // An error may have come between the choice of some tables and the start of their publication.
        if keeper.publishing.is_none() {
            keeper.ledger.abandon_publishing();
        }
        keeper.read_news();
        if keeper.withdrawing.is_none() && keeper.next_listing.is_some() {
            keeper.list_folders();
        }
        keeper.publish();
        while keeper.publishing.is_some() || keeper.withdrawing.is_some() {
            std::thread::sleep(Duration::from_millis(2));
            keeper.collect();
            keeper.publish();
        }
    })
}

/// Nothing is published while a backend is putting tables aside. A shutdown waits for its commit anyway.
fn wait_for_backends() {
    const LONGEST: Duration = Duration::from_secs(60);
    let deadline = process::now() + LONGEST;
    while board::with_holds(|holds| holds.is_anyone_putting_aside())
        && process::now() < deadline
        && process::postmaster_is_alive()
    {
        fault::point("undo_awaits_backend");
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Keeper {
    fn is_idle(&self) -> bool {
        self.ledger.is_empty()
            && self.publishing.is_none()
            && self.withdrawing.is_none()
            && self.next_listing.is_none()
    }

    fn retry_later(&mut self) {
        self.next_listing.get_or_insert(process::now() + RETRY_AFTER);
    }

    fn note(&mut self, files: &Files) -> bool {
        let (device, size) = (folder::device(files), files.size());
        let is_noted =
            memory::try_reserve(|| self.ledger.note(files.table(), device, size)).is_ok();
        if !is_noted {
            self.retry_later();
        }
        is_noted
    }

    /// Enters the tables that the ledger lacks.
    fn list_folders(&mut self) {
        self.next_listing = None;
        let Ok(all) = folder::find_all() else { return self.retry_later() };
        for found in all {
            if self.ledger.contains(found.table.id) {
                continue;
            }
            let files = folder::files_of(found.table);
            if !found.is_described && files.is_withdrawn() {
                files.remove_side_files();
                folder::move_to_trash(&files, found.segment_limit, label(None, Cause::Expiry));
            } else if found.is_published {
                self.note(&files);
            } else if found.is_described && !folder::may_be_published(found.table) {
                self.note(&files);
                self.ledger.note_lost(files.id, Reason::Incomplete);
            } else if found.is_put_aside {
                self.note(&files);
            }
            // Any other may not have committed, or has yet to be reaped.
        }
    }

    fn read_news(&mut self) {
        let Some(tables) = board::take_news() else {
            self.ledger.find_purged(|table| folder::files_of(table).is_withdrawn());
            self.next_listing = Some(Duration::ZERO);
            return;
        };
        for files in tables.into_iter().map(folder::files_of) {
            if self.note(&files) && files.is_withdrawn() {
                self.ledger.note_lost(files.id, Reason::Purged);
            }
        }
    }

    fn publish(&mut self) {
        if self.publishing.is_some()
            || !self.ledger.has_unpublished()
            || board::with_holds(|holds| holds.is_anyone_putting_aside())
        {
            return;
        }
        let mut grave_count = 0;
        let graves = shared::graves().inspect(|_| grave_count += 1);
        let unreaped = graves.filter(|(grave, _)| !grave.is_reaped());
        let ready = self
            .ledger
            .begin_publishing(unreaped.filter_map(|(grave, _)| Some(grave.claim?.id.get())));
        self.next_publication = process::now() + PAUSE_PER_GRAVE * grave_count;
        if ready.is_empty() {
            return;
        }
        fault::point("undo_publishing");
        let publication = Publication {
            tables: ready.into_iter().map(candidate).collect(),
            // In recovery there are only tables that were published before.
            flushed: xlog::flushed().unwrap_or_default(),
            fsync: xlog::fsync(),
        };
        self.publishing = Some(threads::start(Lane::Publish, publication));
    }

    fn withdraw(&mut self) {
        if self.withdrawing.is_some() {
            return;
        }
        let readings: Vec<_> = self.ledger.volumes().into_iter().filter_map(read).collect();
        let clocks = Clocks { monotonic: process::now(), wall: process::timestamp() };
        let settings = settings::current();
        let decision = board::with_holds(|holds| {
            let decision = self.ledger.decide(holds, &readings, clocks, &settings);
            for &pid in &decision.cancel {
                // SAFETY: as `pg_cancel_backend` does. The backend needs this lock to end its transaction.
                unsafe { libc::kill(pid, libc::SIGINT) };
            }
            decision
        });
        for pid in decision.cancel {
            let message = format!(
                "lazy_drop is cancelling the restore of process {pid} because its disk is short of space"
            );
            Report::new(message).warn();
        }
        if !decision.leaving.is_empty() {
            let leaving = decision.leaving.iter();
            let tables = leaving.map(|one| (folder::files_of(one.table), one.reason)).collect();
            let withdrawal = Withdrawal { tables, now: clocks.wall, fsync: xlog::fsync() };
            self.withdrawing = Some(threads::start(Lane::Withdraw, withdrawal));
        }
    }

    /// Acts on the jobs that have ended. After a full batch, more is likely to wait.
    fn collect(&mut self) {
        if let Some(outcomes) = self.publishing.as_ref().and_then(Job::result) {
            self.publishing = None;
            if outcomes.len() == BATCH {
                self.next_look = Duration::ZERO;
            }
            for (files, outcome) in outcomes {
                self.after_publication(&files, outcome);
            }
            fault::point("undo_published");
        }
        if let Some(tables) = self.withdrawing.as_ref().and_then(Job::result) {
            self.withdrawing = None;
            if tables.len() == BATCH {
                self.next_look = Duration::ZERO;
            }
            fault::point("undo_withdrawn");
            for table in tables {
                self.after_withdrawal(table);
            }
            board::with_holds(Holds::end_leaving);
        }
    }

    fn after_publication(&mut self, files: &Files, outcome: Outcome) {
        match outcome {
            Outcome::Published { kept_until } => self.ledger.note_published(files.id, kept_until),
            Outcome::Postponed(error) => {
                warn_of_error(Report::for_file("publish", &files.unpublished(), &error));
                self.ledger.forget(files.id);
                self.retry_later();
            }
            Outcome::Failed(error) => {
                giving_up::give_up(files, &format!("it could not be published: {error}"));
                self.ledger.note_lost(files.id, Reason::Incomplete);
            }
        }
    }

    fn after_withdrawal(&mut self, Withdrawn { files, reason, removed }: Withdrawn) {
        match removed {
            Ok(Removed::Extended) => _ = self.note(&files),
            Ok(removed) => {
                if let Some(why) = explain(reason) {
                    giving_up::warn(&files, &removed, &why);
                }
                folder::move_to_trash(&files, 0, label(removed.description(), Cause::Expiry));
            }
            Err(error) => {
                warn_of_error(Report::for_file("remove file", &files.published(), &error));
                self.retry_later();
            }
        }
    }
}

fn candidate(table: Table) -> Candidate {
    let Table { tablespace, database, .. } = table;
    Candidate {
        files: folder::files_of(table),
        database_directory: smgr::directory(Locator { tablespace, database, number: 0 }),
        is_whole: folder::may_be_published(table),
    }
}

/// None if the file system cannot be read, which costs no table.
fn read(Volume { device, tablespace, .. }: Volume) -> Option<Reading> {
    let (_, room) = disk::room::read(&folder::directory(tablespace)).ok()?;
    let in_graves = shared::read(|graveyard| Size {
        bytes: pending::load(graveyard.pending(), device).pending,
        // Each grave has at least one file.
        files: pending::load(graveyard.pending(), device).graves,
    });
    Some(Reading {
        device,
        room: Room { was_full: full_disks::was_full(device), ..room },
        in_graves,
    })
}

/// For a warning, if the table goes before its time.
fn explain(reason: Reason) -> Option<String> {
    match reason {
        Reason::Expired | Reason::Purged => None,
        Reason::Incomplete => {
            Some("the server stopped, or a write failed, before it was published".into())
        }
        Reason::TooMany => Some(format!("more than {MOST_TABLES} tables are kept")),
        Reason::Shortage(shortage) => Some(Fallback::from(shortage).reason().into()),
    }
}
