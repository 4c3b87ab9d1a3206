//! The hand-over: the deletes of an ending transaction go to the graveyard instead of to core.
//!
//! The transaction's fate is sealed by now, so nothing here may fail (invariant 6). Whatever goes
//! wrong before the graves are admitted leaves them on core's list.

use std::io;

use graveyard::fallback::{self, Fallback};
use graveyard::grave::{Grave, Record};

use super::outcome::{self, Refusal, attempt};
use super::{labels, readers};
use crate::events::event::Ending;
use crate::monitoring::history::{self, Drops};
use crate::monitoring::label::Label;
use crate::pg::Locator;
use crate::pg::access::{xact, xlog};
use crate::pg::storage::{bufmgr, smgr};
use crate::pg::utils::mcxt::OrRaise;
use crate::storage::claims::claimant;
use crate::storage::{files, shared};
use crate::{fault, settings};

impl Ending {
    fn is_commit(self) -> bool {
        self == Self::Commit
    }

    fn label_of(self, grave: &Grave) -> Label {
        labels::find(grave.locator, self.is_commit())
    }

    /// Whether core's list holds nothing that must stay on it.
    fn can_forget_all(self) -> bool {
        self != Self::SubtransactionAbort && !xact::touched_temp_objects()
    }
}

pub fn run(ending: Ending) {
    let listed = attempt(|| {
        let deletes = smgr::pending_deletes(ending.is_commit());
        let memory = memory::set_aside(deletes.len() * outcome::MEMORY_PER_GRAVE).or_raise();
        (deletes, memory)
    });
    match listed {
        Some((deletes, _)) if deletes.is_empty() => {}
        Some((deletes, _memory)) => hand_over(&deletes, ending),
        None => {
            attempt(|| {
                outcome::count(Fallback::Error, &[]);
                if ending.is_commit() {
                    claimant().after_hand_over(Some(Fallback::Error.reason()));
                }
            });
        }
    }
}

fn hand_over(deletes: &[Locator], ending: Ending) {
    let has_claims = ending.is_commit() && claimant().has_claims();
    let admitted = if !settings::enabled() {
        Err(Refusal::Because("lazy_drop.enabled is off"))
    } else if !settings::defer_drops() && !has_claims {
        Err(Refusal::Because("lazy_drop.defer_drops is off"))
    } else {
        attempt(|| offer(deletes, ending)).unwrap_or(Err(Fallback::Error.into()))
    };
    if admitted.is_ok() {
        #[cfg(feature = "fault_points")]
        attempt(|| fault::point("admitted"));
        forget(deletes, ending);
    }
    attempt(|| {
        if has_claims {
            let refusal = match admitted {
                Ok(_) => None,
                Err(why) => save_claims(deletes, why).err(),
            };
            claimant().after_hand_over(refusal.map(Refusal::reason));
        }
        match admitted {
            Ok(drops) => outcome::log(&drops, history::DEFERRED),
            Err(_) if !settings::enabled() && !settings::log_drops() => {}
            Err(refusal) => {
                let measure =
                    |&locator| files::measure(locator).unwrap_or(files::grave_of(locator));
                let graves: Vec<_> = deletes.iter().map(measure).collect();
                outcome::left_to_core(&graves, |grave| ending.label_of(grave), refusal)
            }
        }
    });
}

/// After the routine fallbacks `InUse` and `Overdue`, this backend moves the claimed files itself,
/// before core deletes them.
fn save_claims(deletes: &[Locator], refusal: Refusal) -> Result<(), Refusal> {
    if !matches!(refusal, Refusal::Fallback(Fallback::InUse | Fallback::Overdue)) {
        return Err(refusal);
    }
    let saved = attempt(|| {
        let graves: io::Result<Vec<_>> = deletes.iter().copied().map(files::measure).collect();
        let mut graves = graves.map_err(|_| Fallback::Error)?;
        claimant().mark(&mut graves);
        graves.retain(|grave| grave.claim.is_some());
        // SAFETY: the commit record deletes these. Only tables are claimed, and those are dropped under
        // ACCESS EXCLUSIVE: after a commit, it is a sequence that may still be read.
        unsafe { claimant().take_without_worker(graves, xlog::last_commit_end()) }
    });
    Ok(saved.unwrap_or(Err(Fallback::Error))?)
}

fn offer(deletes: &[Locator], ending: Ending) -> Result<Drops, Refusal> {
    let record = record_of(ending)?;
    if readers::may_remain(ending) {
        return Err(Fallback::InUse.into());
    }
    fault::point("ended");
    // If a file is missing, core's own warning should say so.
    let graves: io::Result<Vec<_>> = deletes.iter().copied().map(files::measure).collect();
    let mut graves = graves.map_err(|_| Fallback::Error)?;
    if ending.is_commit() {
        claimant().mark(&mut graves);
    }
    let offer = files::offer(graves).map_err(|_| Fallback::Error)?;
    if !ending.can_forget_all()
        && !fallback::unlisting_one_by_one_is_cheaper(deletes.len(), offer.bytes(), bufmgr::size())
    {
        return Err(Fallback::TooMany.into());
    }
    if !files::can_be_renamed(offer.graves()) {
        // A full disk refuses links too, and is the better reason.
        shared::check(&offer)?;
        return Err(Refusal::NO_LINKS);
    }
    // Core does not flush an abort record, yet a crash must find it. For a small table that is left
    // to the worker, so that tests which roll back stay fast.
    if !ending.is_commit() && offer.bytes() >= files::SMALL {
        xlog::flush(record.end);
    }
    let mut drops = Drops::new(offer.graves(), |grave| ending.label_of(grave), history::DEFERRED);
    fault::point("measured");
    // SAFETY: `record` deletes these, core is about to be told to leave them alone, and the tests
    // above have ruled out every later reader.
    unsafe { shared::admit(&offer, &mut drops, record) }?;
    Ok(drops)
}

fn record_of(ending: Ending) -> Result<Record, Fallback> {
    // Without a transaction id there is no abort record.
    if !ending.is_commit() && !xact::has_xid() {
        return Err(Fallback::Rollback);
    }
    match ending {
        Ending::Commit => {
            Ok(Record { inside: xlog::last_commit_end() - 1, end: xlog::last_commit_end() })
        }
        // `smgrDoPendingSyncs` still means to sync this storage at commit, and would read it back into buffers.
        Ending::SubtransactionAbort if xlog::is_minimal() => Err(Fallback::Rollback),
        _ => Ok(Record { inside: xlog::last_record_start(), end: xlog::end() }),
    }
}

fn forget(deletes: &[Locator], ending: Ending) {
    if ending.can_forget_all() {
        smgr::forget_all_deletes();
    } else {
        deletes.iter().for_each(|&locator| smgr::forget_delete(locator, ending.is_commit()));
    }
}
