//! The hand-over: the deletes of an ending transaction go to the graveyard instead of to core.
//!
//! The transaction's fate is sealed by now, so nothing here may fail (invariant 6). Whatever goes
//! wrong before the graves are admitted leaves them on core's list.

use graveyard::fallback::{self, Fallback};
use graveyard::grave::Record;

use super::{fallbacks, labels, readers};
use crate::event::Ending;
use crate::pg::report::{Report, contain};
use crate::pg::{Locator, bufmgr, smgr, transaction, wal};
use crate::stats::warn_of_error;
use crate::storage::files;
use crate::{fault, settings, shared};

impl Ending {
    fn is_commit(self) -> bool {
        self == Self::Commit
    }

    /// Whether core's list holds nothing that must stay on it.
    fn can_forget_all(self) -> bool {
        self != Self::SubtransactionAbort && !transaction::touched_temp_objects()
    }
}

pub fn run(ending: Ending) {
    let deletes = attempt(|| smgr::pending_deletes(ending.is_commit())).unwrap_or_default();
    if !deletes.is_empty() {
        hand_over(&deletes, ending);
    }
}

fn hand_over(deletes: &[Locator], ending: Ending) {
    // Measured first: once the graves are admitted, the worker may free them at any time.
    let entry = settings::log_drops().then(|| attempt(|| describe(deletes, ending))).flatten();
    let outcome = settings::defer_drops()
        .then(|| attempt(|| offer(deletes, ending)).unwrap_or(Err(Fallback::Error)));
    if outcome == Some(Ok(())) {
        #[cfg(feature = "fault_points")]
        attempt(|| fault::point("admitted"));
        forget(deletes, ending);
        if entry.is_none() {
            return;
        }
    }
    attempt(|| {
        if let Some(Err(reason)) = outcome {
            fallbacks::count(reason, deletes);
        }
        if let Some((size, names)) = entry {
            let verdict = match outcome {
                Some(Ok(())) => "deferred".to_owned(),
                Some(Err(reason)) => format!("not deferred because {}", reason.reason()),
                None if settings::enabled() => {
                    "not deferred because lazy_drop.defer_drops is off".to_owned()
                }
                None => "not deferred because lazy_drop.enabled is off".to_owned(),
            };
            Report::new(format!("lazy_drop: {size}, {verdict}")).detail(names).log();
        }
    });
}

/// Runs a step whose failure is only a warning.
fn attempt<T>(step: impl FnOnce() -> T) -> Option<T> {
    let warn = |error| {
        warn_of_error(Report::new(format!("lazy_drop met an error in a hand-over: {error}")))
    };
    contain(step).map_err(|error| contain(|| warn(error))).ok()
}

fn offer(deletes: &[Locator], ending: Ending) -> Result<(), Fallback> {
    let record = record_of(ending)?;
    if readers::may_remain(ending) {
        return Err(Fallback::InUse);
    }
    fault::point("ended");
    let labels: Vec<_> =
        deletes.iter().map(|&locator| labels::find(locator, ending.is_commit())).collect();
    // If a file is missing, core's own warning should say so.
    let offer = files::offer(deletes).map_err(|_| Fallback::Error)?;
    if !ending.can_forget_all()
        && !fallback::forgetting_singly_pays(deletes.len(), offer.bytes(), bufmgr::size())
    {
        return Err(Fallback::TooMany);
    }
    // Core does not flush an abort record, yet a crash must find it. For a small table that is left
    // to the worker, so that tests which roll back stay fast.
    if !ending.is_commit() && offer.bytes() >= files::SMALL {
        wal::flush(record.end);
    }
    fault::point("measured");
    // SAFETY: `record` deletes these, core is about to be told to leave them alone, and the tests
    // above have ruled out every later reader.
    unsafe { shared::admit(&offer, &labels, record) }
}

fn record_of(ending: Ending) -> Result<Record, Fallback> {
    match ending {
        Ending::Commit => {
            Ok(Record { inside: wal::last_commit_end() - 1, end: wal::last_commit_end() })
        }
        // Without a transaction id there is no abort record.
        _ if !transaction::has_xid() => Err(Fallback::Rollback),
        // `smgrDoPendingSyncs` still means to sync this storage at commit, and would read it back into buffers.
        Ending::SubtransactionAbort if wal::is_minimal() => Err(Fallback::Rollback),
        _ => Ok(Record { inside: wal::last_record_start(), end: wal::end() }),
    }
}

fn forget(deletes: &[Locator], ending: Ending) {
    if ending.can_forget_all() {
        smgr::forget_all_deletes();
    } else {
        deletes.iter().for_each(|&locator| smgr::forget_delete(locator, ending.is_commit()));
    }
}

/// The size of a drop and the names in it, for `log_drops`.
fn describe(deletes: &[Locator], ending: Ending) -> (String, Vec<u8>) {
    const MOST_NAMES: usize = 20;
    let size = |&locator| files::measure(locator).map_or(0, |grave| grave.bytes);
    let bytes: u64 = deletes.iter().map(size).sum();
    let mut lines = Vec::new();
    for &locator in deletes.iter().rev().take(MOST_NAMES) {
        let label = labels::find(locator, ending.is_commit());
        let mut line = Vec::from(label.cause.name().unwrap_or("drop"));
        if let Some(name) = label.name {
            line.push(b' ');
            line.extend(name.quoted());
        }
        line.extend(format!(" in {}", smgr::path(locator).display()).bytes());
        lines.push(line);
    }
    if deletes.len() > MOST_NAMES {
        lines.push(format!("and {} more", deletes.len() - MOST_NAMES).into());
    }
    let noun = if deletes.len() == 1 { "relation" } else { "relations" };
    (format!("{} {noun}, {bytes} bytes", deletes.len()), lines.join(&b'\n'))
}
