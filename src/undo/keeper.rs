//! The worker's part: it puts a reaped table's files aside, has them published, and gives them up
//! when their time is over or their disk is short (invariant 7).

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use disk::kept::files::Files;
use disk::kept::publish::{self, Published, Removed, Withdrawn};
use disk::links;
use disk::threads::{self, Job, Lane};
use graveyard::grave::Grave;
use graveyard::keeping::ledger::{Entry, Ledger};
use graveyard::pending;
use graveyard::planner::TICK;

use super::folder;
use super::listing::label;
use crate::monitoring::label::Cause;
use crate::monitoring::stats::{Counter, warn_of_error};
use crate::pg::Locator;
use crate::pg::access::xlog;
use crate::pg::storage::dropped::Swept;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::storage::{files, shared, space};
use crate::{fault, settings};

/// Each look at `kept` reads all of their descriptions.
const MOST_TABLES: usize = 10_000;

#[derive(Default)]
struct Keeper {
    ledger: Ledger,
    publishing: Option<Job<Published>>,
    /// Each with the reason for a warning, if they go before their time.
    withdrawing: Vec<(Job<Withdrawn>, Option<String>)>,
    purges_seen: u64,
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

fn files_of(entry: &Entry) -> Files {
    folder::files(entry.tablespace, entry.database, entry.id)
}

/// Takes up what an earlier worker, or an earlier run of the server, has left.
pub fn begin() {
    with_keeper(|keeper| {
        keeper.purges_seen = folder::purges().load(SeqCst);
        let (whole, lost): (Vec<_>, Vec<_>) = folder::find_all().into_iter().partition(|found| {
            found.is_published || found.is_described && folder::is_from_this_run(&found.files)
        });
        let lost = lost.into_iter().map(|found| found.files).collect();
        keeper.withdraw(lost, Some("the server stopped before it was published".into()));
        // Without segments it may not have committed, or has yet to be reaped.
        let is_put_aside =
            |found: &&folder::Found| found.is_published || !found.segments.is_empty();
        whole.iter().filter(is_put_aside).for_each(|found| keeper.note(&found.files));
    })
}

/// Moves the main fork of a kept grave into the folder, and leaves an empty file for each segment,
/// as a rename into the trash does. Returns the grave with what is left of it to free.
pub fn put_aside(swept: &Swept, grave: Grave) -> Grave {
    let Some(kept) = grave.claim else { return grave };
    let Locator { tablespace, database, .. } = swept.locator();
    let (table, main) =
        (folder::files(tablespace, database, kept.id.get()), smgr::path(swept.locator()));
    let moved = (0..).map(|number| {
        let segment = files::segment_path(&main, "", number as u64);
        move_segment(&segment, &table.segment(kept.is_toast, number), &table.path("empty"))
    });
    if let Some(Err(error)) = moved.into_iter().find(|more| !matches!(more, Ok(true))) {
        give_up(&grave, &error.to_string());
    }
    fault::point("undo_put_aside");
    with_keeper(|keeper| keeper.note(&table));
    Grave { worth_renaming: true, claim: None, ..grave }
}

/// False once there is no more to move. An earlier attempt may have got to any point of this.
fn move_segment(segment: &Path, kept: &Path, empty: &Path) -> io::Result<bool> {
    let size = match fs::metadata(segment) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        file => file?.len(),
    };
    if size == 0 {
        return fs::exists(kept);
    }
    links::move_contents(segment, kept, empty, || fault::point("undo_linked"))?;
    Ok(true)
}

/// Ends the keeping of a grave's table at once, before it loses a page. Its reaping goes on.
pub fn give_up(grave: &Grave, why: &str) {
    let Some(kept) = grave.claim else { return };
    let files = folder::files(grave.locator.tablespace, grave.locator.database, kept.id.get());
    for (files, removed) in publish::withdraw(vec![files], false) {
        match removed {
            Ok(removed) => warn(&files, &removed, why),
            // No worker may discard that page while the table could still be published.
            Err(error) => Report::for_file("remove file", &files.unpublished(), &error).raise(),
        }
    }
}

fn warn(Files { id, database, .. }: &Files, removed: &Removed, why: &str) {
    let name = match removed {
        Removed::Nothing => return,
        Removed::Unreadable => id.to_string().into_bytes(),
        // The worker has no database, and so cannot tell how the names are encoded.
        Removed::Table(kept) => {
            [b"\"", kept.table.schema.bytes(), b"\".\"", kept.table.name.bytes(), b"\""].concat()
        }
    };
    Counter::KeptTablesLost.add(1);
    Report::new(
        [b"lazy_drop has given up kept table ", &*name, b" because ", why.as_bytes()].concat(),
    )
    .detail(format!("It had id {id}, in the database with OID {database}."))
    .warn();
}

/// Returns how long the worker may sleep, if it must come back.
pub fn tick() -> Option<Duration> {
    let is_idle = |keeper: &Keeper| {
        keeper.ledger.is_empty() && keeper.withdrawing.is_empty() && keeper.publishing.is_none()
    };
    if KEEPER.with(|keeper| keeper.as_ref().is_none_or(is_idle)) {
        return None;
    }
    with_keeper(|keeper| {
        keeper.collect();
        keeper.follow_purges();
        keeper.publish();
        let expired = keeper.ledger.take_expired(process::timestamp());
        keeper.withdraw(expired.iter().map(files_of).collect(), None);
        let too_many = keeper.ledger.take_beyond(MOST_TABLES);
        keeper.withdraw(
            too_many.iter().map(files_of).collect(),
            Some(format!("more than {MOST_TABLES} tables are kept")),
        );
        keeper.make_room();
    });
    Some(TICK)
}

/// For the worker's exit, once the graves are reaped.
pub fn finish() {
    with_keeper(|keeper| {
        while keeper.publish() || !keeper.withdrawing.is_empty() {
            std::thread::sleep(Duration::from_millis(2));
            keeper.collect();
        }
    })
}

impl Keeper {
    /// Enters a table with the files that it has now. Its description is read when it is published.
    fn note(&mut self, files: &Files) {
        let segments: Vec<_> =
            [false, true].into_iter().flat_map(|is_toast| files.segments(is_toast)).collect();
        let Files { tablespace, database, id, .. } = *files;
        let device = fs::metadata(&files.directory).map_or(0, |directory| directory.dev());
        let bytes = segments.iter().map(|(_, file)| file.len()).sum();
        self.ledger.insert(Entry { id, tablespace, database, device, bytes, kept_until: None });
    }

    /// Returns whether a publication is running.
    fn publish(&mut self) -> bool {
        if self.publishing.is_some() || !self.ledger.has_unpublished() {
            return self.publishing.is_some();
        }
        let unreaped = shared::graves().filter(|(grave, _)| !grave.is_reaped());
        let unreaped = unreaped.filter_map(|(grave, _)| Some(grave.claim?.id.get()));
        let ready = self.ledger.ready_to_publish(unreaped.collect());
        let with_home = |entry: &Entry| {
            let home =
                Locator { tablespace: entry.tablespace, database: entry.database, number: 0 };
            (files_of(entry), smgr::directory(home))
        };
        let tables: Vec<_> = ready.iter().map(with_home).collect();
        if !tables.is_empty() {
            fault::point("undo_publishing");
            // In recovery there are only tables that were published before.
            let order = publish::Order {
                tables,
                flushed: xlog::flushed().unwrap_or_default(),
                fsync: xlog::fsync(),
            };
            self.publishing = Some(threads::start(Lane::Publish, order));
        }
        ready.iter().for_each(|entry| self.ledger.note_publishing(entry.id));
        self.publishing.is_some()
    }

    /// Acts on the jobs that have ended.
    fn collect(&mut self) {
        if let Some(results) = self.publishing.as_ref().and_then(Job::result) {
            self.publishing = None;
            let mut failed = BTreeMap::<_, Vec<_>>::new();
            for (files, result) in results {
                match (self.ledger.remove(files.id), result) {
                    (Some(entry), Ok(until)) => {
                        self.ledger.insert(Entry { kept_until: Some(until), ..entry })
                    }
                    (None, Ok(_)) => {}
                    (_, Err(error)) => failed.entry(error.to_string()).or_default().push(files),
                }
            }
            for (error, tables) in failed {
                self.withdraw(tables, Some(format!("it could not be published: {error}")));
            }
            fault::point("undo_published");
        }
        self.withdrawing
            .retain(|(job, why)| job.result().map(|tables| free(tables, why.as_deref())).is_none());
    }

    fn follow_purges(&mut self) {
        let purges = folder::purges().load(SeqCst);
        if std::mem::replace(&mut self.purges_seen, purges) != purges {
            let described = folder::find_all().into_iter().filter(|found| found.is_described);
            let listed: BTreeSet<_> = described.map(|found| found.files.id).collect();
            // A listing that fails is short, so it is no proof.
            let is_gone = |entry: &&Entry| {
                !listed.contains(&entry.id)
                    && files_of(entry)
                        .read_description()
                        .is_err_and(|why| why.kind() == ErrorKind::NotFound)
            };
            let gone: Vec<_> = self.ledger.entries().filter(is_gone).map(files_of).collect();
            gone.iter().for_each(|files| _ = self.ledger.remove(files.id));
            self.withdraw(gone, None);
        }
    }

    fn make_room(&mut self) {
        let (settings, pending) =
            (settings::current(), shared::read(|graveyard| graveyard.pending().to_vec()));
        // Until these are graves, no one counts the space that they are about to give back.
        if self.withdrawing.iter().any(|(_, why)| why.is_some()) {
            return;
        }
        for volume in self.ledger.volumes() {
            let read = || Ok(space::read(&folder::directory(volume.tablespace))?.1);
            let Ok(room) = space::room_on(volume.device, read) else { continue };
            let in_graves = pending::load(&pending, volume.device).pending;
            let taken =
                self.ledger.take_for_room(&volume, room, in_graves, process::now(), &settings);
            if let Some((shortage, tables)) = taken {
                let why = graveyard::fallback::Fallback::from(shortage).reason();
                self.withdraw(tables.iter().map(files_of).collect(), Some(why.into()));
            }
        }
    }

    fn withdraw(&mut self, tables: Vec<Files>, why: Option<String>) {
        if !tables.is_empty() {
            let job = threads::start(
                Lane::Withdraw,
                publish::Withdrawal { tables, fsync: xlog::fsync() },
            );
            self.withdrawing.push((job, why));
        }
    }
}

fn free(tables: Withdrawn, why: Option<&str>) {
    fault::point("undo_withdrawn");
    let tablespaces: BTreeSet<_> = tables.iter().map(|(files, _)| files.tablespace).collect();
    let found = tablespaces.into_iter().flat_map(folder::find_in);
    let segments: BTreeMap<_, _> = found.map(|found| (found.files.id, found.segments)).collect();
    for (files, removed) in tables {
        match removed {
            Err(error) => {
                warn_of_error(Report::for_file("remove file", &files.published(), &error))
            }
            Ok(removed) => {
                why.inspect(|why| warn(&files, &removed, why));
                let segments = segments.get(&files.id).map_or(&[][..], Vec::as_slice);
                folder::move_to_trash(
                    &files,
                    segments,
                    label(removed.description(), Cause::Expiry),
                );
            }
        }
    }
}
