//! The graves, in a fixed array, and the lists that lead the worker to new ones.

use std::time::Duration;

use crate::grave::{Grave, Phase, Record};
use crate::pending::{PendingByTablespace, PendingBytes};

/// A grave's place in the array, for as long as it lives.
pub type SlotId = u32;

#[derive(Default)]
pub struct Slot {
    grave: Option<Grave>,
    /// The next slot on the list that this one is on, if it is on one.
    next: Option<SlotId>,
}

/// What the worker must know of a set of unreaped graves without reading them.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    /// Spans all of their records: overdue if one of them is, and flushed if all are.
    pub record: Record,
    pub oldest: Duration,
}

impl Backlog {
    fn join<const N: usize>(all: [Option<Self>; N]) -> Option<Self> {
        all.into_iter().flatten().reduce(|a, b| Self {
            record: Record {
                inside: a.record.inside.min(b.record.inside),
                end: a.record.end.max(b.record.end),
            },
            oldest: a.oldest.min(b.oldest),
        })
    }
}

pub(crate) struct Queue {
    slots: &'static mut [Slot],
    /// Slots from here on have not been used since the queue was last empty.
    high_water: usize,
    len: usize,
    free: Option<SlotId>,
    /// Graves for the next round.
    waiting: Option<SlotId>,
    /// Graves that have been reaped, and that the shrinker has not seen yet.
    reaped: Option<SlotId>,
    /// Graves that a sweep had to pass over.
    pinned: Option<SlotId>,
    waiting_backlog: Option<Backlog>,
    round_backlog: Option<Backlog>,
    pinned_backlog: Option<Backlog>,
    /// Some waiting graves were in a round that did not end.
    half_swept: bool,
    /// Reaped graves that a power cut could bring back: before their sync, and during it.
    pub unsynced: Option<Backlog>,
    pub syncing: Option<Backlog>,
    pub pending: PendingByTablespace,
}

impl Queue {
    pub fn new(slots: &'static mut [Slot]) -> Self {
        Self {
            slots,
            high_water: 0,
            len: 0,
            free: None,
            waiting: None,
            reaped: None,
            waiting_backlog: None,
            round_backlog: None,
            pinned: None,
            pinned_backlog: None,
            half_swept: false,
            unsynced: None,
            syncing: None,
            pending: PendingByTablespace::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn pending(&self) -> &[PendingBytes] {
        self.pending.all()
    }

    pub fn has_room_for(&self, graves: usize, tablespaces: usize) -> bool {
        self.len + graves <= self.capacity() && self.pending.have_room_for(tablespaces)
    }

    /// The graves that wait for the next round.
    pub fn waiting(&self) -> Option<Backlog> {
        self.waiting_backlog
    }

    /// Those, the graves of the running round, and the pinned ones.
    pub fn unreaped(&self) -> Option<Backlog> {
        Backlog::join([self.waiting_backlog, self.round_backlog, self.pinned_backlog])
    }

    /// The graves whose records a crash or a power cut must still find.
    pub fn unsettled(&self) -> Option<Backlog> {
        Backlog::join([self.unreaped(), self.unsynced, self.syncing])
    }

    pub fn is_in_round(&self) -> bool {
        self.round_backlog.is_some()
    }

    pub fn has_pinned(&self) -> bool {
        self.pinned.is_some()
    }

    /// Whether a sweep has been at any unreaped grave.
    pub fn may_have_lost_buffers(&self) -> bool {
        self.is_in_round() || self.has_pinned() || self.half_swept
    }

    /// Adds a grave for the next round. The caller has checked that there is room.
    pub fn add_waiting(&mut self, grave: Grave, record: Record) -> SlotId {
        let id = self.occupy(Grave { phase: Phase::Waiting, record: record.inside, ..grave });
        self.slots[id as usize].next = self.waiting.replace(id);
        self.waiting_backlog =
            Backlog::join([self.waiting_backlog, Some(Backlog { record, oldest: grave.born })]);
        id
    }

    /// Adds a grave of which only renamed files are left. The caller has checked that there is
    /// room.
    pub fn add_reaped(&mut self, grave: Grave) -> SlotId {
        let id = self.occupy(Grave { phase: Phase::Shrinking, ..grave });
        self.slots[id as usize].next = self.reaped.replace(id);
        id
    }

    /// Moves all waiting graves into a round, and returns them, oldest first.
    pub fn begin_round(&mut self) -> Option<(Backlog, Vec<(SlotId, Grave)>)> {
        debug_assert!(self.round_backlog.is_none());
        let backlog = self.waiting_backlog.take()?;
        (self.round_backlog, self.half_swept) = (Some(backlog), false);
        let first = self.waiting.take();
        Some((backlog, self.take_list(first, Phase::Sweeping)))
    }

    pub fn begin_unlink(&mut self, id: SlotId) {
        self.grave_mut(id).phase = Phase::Unlinking;
    }

    /// Leaves the renamed files of a grave of the round to the shrinker, or ends it if it has none.
    pub fn finish_unlink(&mut self, id: SlotId, renamed: u32, bytes: u64) {
        if renamed == 0 {
            return self.release(id);
        }
        self.set_bytes(id, bytes);
        let grave = self.grave_mut(id);
        (grave.phase, grave.renamed) = (Phase::Shrinking, renamed);
        self.slots[id as usize].next = self.reaped.replace(id);
    }

    /// Takes a grave out of the round, whose flush has covered its record.
    pub fn postpone_pinned(&mut self, id: SlotId) {
        let grave = self.grave_mut(id);
        (grave.phase, grave.times_pinned) = (Phase::Waiting, grave.times_pinned.saturating_add(1));
        let (record, oldest) = (Record { inside: grave.record, end: grave.record }, grave.born);
        self.pinned_backlog =
            Backlog::join([self.pinned_backlog, Some(Backlog { record, oldest })]);
        self.slots[id as usize].next = self.pinned.replace(id);
    }

    /// Lets the graves that were set aside wait for the next round.
    pub fn retry_pinned(&mut self) {
        while let Some(id) = self.pinned {
            self.pinned =
                std::mem::replace(&mut self.slots[id as usize].next, self.waiting.replace(id));
        }
        self.waiting_backlog = Backlog::join([self.waiting_backlog, self.pinned_backlog.take()]);
    }

    pub fn end_round(&mut self) {
        self.unsynced = Backlog::join([self.unsynced, self.round_backlog.take()]);
    }

    /// The graves that have been reaped since the last call.
    pub fn take_reaped(&mut self) -> Vec<(SlotId, Grave)> {
        let first = self.reaped.take();
        self.take_list(first, Phase::Shrinking)
    }

    pub fn set_bytes(&mut self, id: SlotId, bytes: u64) {
        let old = *self.grave_mut(id);
        self.grave_mut(id).bytes = bytes;
        self.pending.add(&Grave { bytes, ..old });
        self.pending.remove(&old);
    }

    /// Ends a grave that is on no list.
    pub fn release(&mut self, id: SlotId) {
        let grave = self.slots[id as usize].grave.take().expect("the slot holds a grave");
        self.pending.remove(&grave);
        self.slots[id as usize].next = self.free.replace(id);
        self.len -= 1;
        if self.len == 0 {
            (self.high_water, self.free) = (0, None);
        }
    }

    /// Undoes what a worker that stopped midway had taken on. Its round waits again, except for the
    /// graves that may have been unlinked; these are left to the shrinker with all the reaped ones.
    pub fn take_back(&mut self) {
        let had_lost_buffers = self.may_have_lost_buffers();
        (self.waiting, self.reaped, self.pinned) = (None, None, None);
        for (id, slot) in (0..).zip(&mut self.slots[..self.high_water]) {
            let Some(grave) = &mut slot.grave else { continue };
            let (phase, list) = match grave.phase {
                Phase::Waiting | Phase::Sweeping => (Phase::Waiting, &mut self.waiting),
                Phase::Unlinking | Phase::Shrinking => (Phase::Shrinking, &mut self.reaped),
            };
            grave.phase = phase;
            slot.next = list.replace(id);
        }
        self.waiting_backlog = self.unreaped().filter(|_| self.waiting.is_some());
        self.unsynced =
            Backlog::join([self.unsynced, self.syncing.take(), self.round_backlog.take()]);
        (self.pinned_backlog, self.half_swept) = (None, had_lost_buffers && self.waiting.is_some());
    }

    /// Copies the graves of `count` slots, or returns None if `first` is past the last grave.
    pub fn copy(&self, first: usize, count: usize) -> Option<Vec<(SlotId, Grave)>> {
        let slots = self.slots[..self.high_water].get(first..).filter(|slots| !slots.is_empty())?;
        let slots = (first as SlotId..).zip(slots).take(count);
        Some(slots.filter_map(|(id, slot)| Some((id, slot.grave?))).collect())
    }

    fn occupy(&mut self, grave: Grave) -> SlotId {
        let id = self.free.unwrap_or(self.high_water as SlotId);
        match self.free {
            Some(_) => self.free = self.slots[id as usize].next,
            None => self.high_water += 1,
        }
        self.slots[id as usize].grave = Some(grave);
        self.len += 1;
        self.pending.add(&grave);
        id
    }

    fn take_list(&mut self, mut next: Option<SlotId>, phase: Phase) -> Vec<(SlotId, Grave)> {
        let mut graves = Vec::new();
        while let Some(id) = next {
            self.grave_mut(id).phase = phase;
            graves.push((id, *self.grave_mut(id)));
            next = self.slots[id as usize].next;
        }
        graves.reverse();
        graves
    }

    fn grave_mut(&mut self, id: SlotId) -> &mut Grave {
        self.slots[id as usize].grave.as_mut().expect("the slot holds a grave")
    }
}

#[cfg(test)]
mod tests;
