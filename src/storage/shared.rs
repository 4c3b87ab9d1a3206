//! The graveyard in shared memory. Its lock is taken in this file alone.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use graveyard::admission::Offer;
use graveyard::fallback::Fallback;
use graveyard::grave::{Grave, Record};
use graveyard::queue::{Slot, SlotId};
use graveyard::requests::DrainRequest;
use graveyard::state::Graveyard;

use crate::events::event::Event;
use crate::monitoring::history::{self, Drops, History, Ticket};
use crate::monitoring::label::Label;
use crate::pg::access::xlog;
use crate::pg::postmaster::bgworker;
use crate::pg::postmaster::checkpointer::Delayer;
use crate::pg::storage::shmem::{Guard, Locked, Region, room_for};
use crate::pg::utils::elog::contain;
use crate::pg::utils::process;
use crate::{fault, settings};

struct Shared {
    graveyard: Graveyard<Delayer>,
    /// One for each slot of the graveyard.
    labels: &'static mut [(Label, Ticket)],
    history: History,
}

impl Shared {
    /// `ids` are the slots that the graves have just been given, in their order.
    ///
    /// This never fails: the graves are the worker's by now, and after an error core would delete them too.
    fn label(&mut self, ids: &[SlotId], drops: &mut Drops) {
        let labelled = contain(|| {
            fault::point("labelling");
            let is_logged = settings::is_logged_for_size(drops.bytes());
            for (&id, labelled) in ids.iter().zip(self.history.add(drops, is_logged)) {
                self.labels[id as usize] = labelled;
            }
        });
        if labelled.is_err() {
            ids.iter().for_each(|&id| self.labels[id as usize] = (Label::NONE, Ticket::default()));
        }
    }
}

struct Memory {
    shared: Locked<Shared>,
    /// When anyone last looked after checkpoints, in microseconds; [`NEVER`] while the worker idles.
    looked_at: AtomicU64,
}

const NEVER: u64 = u64::MAX;

static MEMORY: Region<Memory> = Region::new(c"lazy_drop", || {
    room_for::<Slot>(settings::max_graves())
        + room_for::<(Label, Ticket)>(settings::max_graves())
        + room_for::<history::Entry>(history::ENTRIES)
        + room_for::<Option<DrainRequest>>(process::max_backends())
});

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => MEMORY.request(),
        // After a crash the graves are lost, and replay deletes them.
        Event::SharedMemoryCreated => MEMORY.create(|arena| {
            let slots = arena.slice(settings::max_graves(), Slot::default);
            let graveyard = Graveyard::new(slots, arena.slice(process::max_backends(), || None));
            let labels = arena.slice(settings::max_graves(), || (Label::NONE, Ticket::default()));
            let history = History::new(arena);
            Memory {
                shared: arena.locked(Shared { graveyard, labels, history }),
                looked_at: NEVER.into(),
            }
        }),
        _ => {}
    }
}

fn lock() -> Guard<'static, Shared> {
    MEMORY.get().shared.lock()
}

fn note_look(graveyard: &Graveyard<Delayer>, now: Duration) {
    MEMORY
        .get()
        .looked_at
        .store(if graveyard.is_busy() { now.as_micros() as u64 } else { NEVER }, Relaxed);
}

fn note_new_work(graveyard: &Graveyard<Delayer>, now: Duration) {
    if MEMORY.get().looked_at.load(Relaxed) == NEVER {
        note_look(graveyard, now);
    }
}

/// Whether the worker has work, and no one has looked after checkpoints for `time`. It takes no lock.
#[inline(always)]
pub fn is_unattended_for(time: Duration) -> bool {
    let looked_at = MEMORY.get().looked_at.load(Relaxed);
    looked_at != NEVER && has_passed_since(looked_at, time)
}

/// Every commit passes its caller, which is cheaper without it.
#[inline(never)]
fn has_passed_since(microseconds: u64, time: Duration) -> bool {
    process::now() >= Duration::from_micros(microseconds) + time
}

pub struct Look {
    pub is_stalled: bool,
    /// If a checkpoint was let past, the graves that it has passed.
    pub passed: Option<Vec<Grave>>,
}

/// It only tries the lock, which a worker that is stuck may hold.
pub fn look_after_checkpoint() -> Option<Look> {
    let mut shared = MEMORY.get().shared.try_lock()?;
    let (graveyard, now) = (&mut shared.graveyard, process::now());
    note_look(graveyard, now);
    // The worker has set memory aside for its graves.
    let bytes = if bgworker::is_our_worker() {
        0
    } else {
        graveyard.grave_count() * 8 * size_of::<Grave>()
    };
    let _memory = memory::set_aside(bytes).ok()?;
    let passed = graveyard.look_after_checkpoint(now, &settings::current());
    Some(Look { is_stalled: graveyard.is_stalled(now), passed })
}

/// For any process.
pub fn read<T>(look: impl FnOnce(&Graveyard<Delayer>) -> T) -> T {
    look(&lock().graveyard)
}

/// For the changes that only the worker may make.
pub fn as_worker<T>(change: impl FnOnce(&mut Graveyard<Delayer>) -> T) -> T {
    assert!(bgworker::is_our_worker());
    change(&mut lock().graveyard)
}

/// For a change that ends the graves whose slots it returns.
pub fn end_graves(change: impl FnOnce(&mut Graveyard<Delayer>) -> Vec<SlotId>) {
    assert!(bgworker::is_our_worker());
    let logged: Vec<_> = {
        let Shared { graveyard, labels, history } = &mut *lock();
        let ended = change(graveyard).into_iter();
        ended.filter_map(|id| history.note_freed(labels[id as usize].1)).collect()
    };
    logged.iter().for_each(history::Entry::log_freed);
}

/// For drops that are left to core.
pub fn add_to_history(drops: &mut Drops) {
    _ = lock().history.add(drops, false);
}

/// Whether the graveyard would take these graves now.
pub fn check(offer: &Offer) -> Result<(), Fallback> {
    lock().graveyard.check(offer, process::now(), &settings::current())
}

/// Takes all of a transaction's graves, or none. `drops` describes the same graves.
///
/// # Safety
/// The worker will discard their buffers and files, under the contract of `Dropped::new`.
pub unsafe fn admit(offer: &Offer, drops: &mut Drops, record: Record) -> Result<(), Fallback> {
    let mut shared = lock();
    let now = process::now();
    let ids = shared.graveyard.admit(offer, record, now, &settings::current())?;
    note_new_work(&shared.graveyard, now);
    shared.label(&ids, drops);
    Ok(())
}

/// Takes graves of which only files in the trash are left. Returns them all if it cannot.
pub fn admit_reaped(graves: &[Grave], label: Label) -> Vec<Grave> {
    let (mut drops, now) = (Drops::new(graves, |_| label, history::DEFERRED), process::now());
    let mut shared = lock();
    let Some(ids) = shared.graveyard.admit_reaped(graves, now) else { return graves.to_vec() };
    note_new_work(&shared.graveyard, now);
    shared.label(&ids, &mut drops);
    Vec::new()
}

pub fn post(request: DrainRequest) {
    lock().graveyard.post(request);
}

pub fn withdraw_request() {
    lock().graveyard.withdraw(process::pid());
}

pub fn set_paused(paused: bool) {
    lock().graveyard.set_paused(paused, xlog::in_recovery());
}

/// Copies are taken a few at a time, so that no commit waits long for the lock.
const AT_A_TIME: usize = 128;

pub fn graves() -> impl Iterator<Item = (Grave, Label)> {
    let copy = |first| {
        let shared = lock();
        let graves = shared.graveyard.copy_graves(first, AT_A_TIME)?.into_iter();
        Some(graves.map(|(id, grave)| (grave, shared.labels[id as usize].0)).collect::<Vec<_>>())
    };
    (0..).step_by(AT_A_TIME).map_while(copy).flatten()
}

pub fn history() -> impl Iterator<Item = history::Entry> {
    (0..).step_by(AT_A_TIME).map_while(|first| lock().history.copy(first, AT_A_TIME)).flatten()
}
