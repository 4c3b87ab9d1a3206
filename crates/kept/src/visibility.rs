//! Which row versions were live when their table was dropped.
//!
//! The drop held ACCESS EXCLUSIVE and committed, so every writer has ended. Hint bits and the commit
//! log decide. But the table no longer holds back `datfrozenxid`, and the log may be gone.

use crate::description::{Description, Horizon};
use crate::tuple::Tuple;
use crate::{Result, Unreadable, ensure};

// Bits of `t_infomask`. A frozen row has both XMIN_COMMITTED and XMIN_INVALID.
const XMAX_KEYSHR_LOCK: u16 = 0x0010;
const COMBOCID: u16 = 0x0020;
const XMAX_EXCL_LOCK: u16 = 0x0040;
const XMAX_LOCK_ONLY: u16 = 0x0080;
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_INVALID: u16 = 0x0200;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;
const XMAX_IS_MULTI: u16 = 0x1000;
const UPDATED: u16 = 0x2000;
const MOVED: u16 = 0xc000;

const FIRST_NORMAL_XID: u32 = 3;
/// Ids are compared within half of their circle.
const HALF_CIRCLE: u32 = 1 << 31;

/// What the server knows of past transactions.
pub trait CommitLog {
    /// None if the log has been truncated past it.
    fn did_commit(&mut self, full_xid: u64) -> Option<bool>;

    /// The member that updated or deleted, or 0. None if the multixact has been truncated away.
    fn updater(&mut self, multi: u32) -> Option<u32>;

    fn next_xid(&mut self) -> u64;
}

pub struct Visibility<L> {
    log: L,
    horizon: Horizon,
    /// Recent answers, by the low bits of the id.
    known: [Answer; 4096],
}

#[derive(Clone, Copy)]
struct Answer {
    xid: u32,
    did_commit: bool,
}

impl<L: CommitLog> Visibility<L> {
    pub fn new(log: L, horizon: Horizon) -> Self {
        Self { log, horizon, known: [Answer { xid: 0, did_commit: false }; _] }
    }

    /// For the TOAST table of a heap with this horizon. It is frozen apart from its heap, and so may
    /// hold older ids.
    pub fn of_toast(log: L, horizon: Horizon) -> Self {
        let frozen_xid = (horizon.next_xid as u32).wrapping_sub(HALF_CIRCLE);
        Self::new(log, Horizon { frozen_xid, ..horizon })
    }

    /// False for a row whose fate is no longer known.
    pub fn is_surely_dead(&mut self, tuple: &Tuple) -> bool {
        self.was_inserted(tuple) == Ok(false) || self.was_deleted(tuple) == Ok(true)
    }

    #[inline]
    pub fn is_live(&mut self, tuple: &Tuple) -> Result<bool> {
        Ok(self.was_inserted(tuple)? && !self.was_deleted(tuple)?)
    }

    fn was_inserted(&mut self, tuple: &Tuple) -> Result<bool> {
        if tuple.infomask & (XMIN_COMMITTED | XMIN_INVALID) != 0 {
            return Ok(tuple.infomask & XMIN_COMMITTED != 0);
        }
        ensure(tuple.infomask & MOVED == 0, "a row was moved by a VACUUM FULL before version 9.0")?;
        self.did_commit(tuple.xmin)
    }

    fn was_deleted(&mut self, &Tuple { xmax, infomask, .. }: &Tuple) -> Result<bool> {
        // `HEAP_XMAX_IS_LOCKED_ONLY`.
        let is_only_locked = infomask & XMAX_LOCK_ONLY != 0
            || infomask & (XMAX_IS_MULTI | XMAX_EXCL_LOCK | XMAX_KEYSHR_LOCK) == XMAX_EXCL_LOCK;
        if infomask & XMAX_INVALID != 0 || is_only_locked {
            Ok(false)
        } else if infomask & XMAX_IS_MULTI != 0 {
            let updater = self.updater(xmax)?;
            self.did_commit(updater)
        } else {
            Ok(infomask & XMAX_COMMITTED != 0 || self.did_commit(xmax)?)
        }
    }

    fn did_commit(&mut self, xid: u32) -> Result<bool> {
        if xid < FIRST_NORMAL_XID {
            return Ok(xid != 0);
        }
        let slot = xid as usize % self.known.len();
        if self.known[slot].xid != xid {
            let full = self.widen(xid);
            let full = full.ok_or(Unreadable::Damaged("a row has an impossible transaction id"))?;
            let did_commit = self.log.did_commit(full);
            let did_commit = did_commit.ok_or(Unreadable::TransactionForgotten(xid))?;
            self.known[slot] = Answer { xid, did_commit };
        }
        Ok(self.known[slot].did_commit)
    }

    /// Gives an id its epoch. None for one that cannot have written the table.
    fn widen(&self, xid: u32) -> Option<u64> {
        let age = age_within(self.horizon.frozen_xid, xid, self.horizon.next_xid as u32)?;
        self.horizon.next_xid.checked_sub(age.into())
    }

    /// A multixact id has no epoch. If it has been given out again, its updater is younger than the
    /// drop, which shows until transaction ids have come half way round.
    fn updater(&mut self, multi: u32) -> Result<u32> {
        let Horizon { min_multi, next_multi, next_xid, .. } = self.horizon;
        ensure(
            age_within(min_multi, multi, next_multi).is_some(),
            "a row has an impossible multixact id",
        )?;
        let is_comparable = self.log.next_xid().saturating_sub(next_xid) < HALF_CIRCLE.into();
        let updater = is_comparable.then(|| self.log.updater(multi)).flatten();
        (updater.filter(|&xid| xid >= FIRST_NORMAL_XID && self.widen(xid).is_some()))
            .ok_or(Unreadable::MultixactForgotten(multi))
    }
}

/// How far `id` lies before `next`, if it lies in `oldest..next` on the circle.
fn age_within(oldest: u32, id: u32, next: u32) -> Option<u32> {
    let age = next.wrapping_sub(id);
    (1..=next.wrapping_sub(oldest).min(HALF_CIRCLE)).contains(&age).then_some(age)
}

/// Whether an UPDATE of the dropping transaction may have written this row after `command`. The ids of
/// its subtransactions are not known, so any transaction that began during it counts as well.
pub fn may_be_updated_after(tuple: &Tuple, table: &Description, command: u32) -> bool {
    // A row that an UPDATE has moved from another partition looks like an inserted one.
    (tuple.infomask & UPDATED != 0 || table.partition_root.is_some())
        && age_within(table.xid as u32, tuple.xmin, table.horizon.next_xid as u32).is_some()
        && (tuple.infomask & COMBOCID != 0 || tuple.command > command)
}

/// `HeapTupleSatisfiesToast`: the row that points to a chunk is known to be live.
pub(crate) fn is_visible_as_toast(tuple: &Tuple) -> bool {
    tuple.infomask & XMIN_COMMITTED != 0 || tuple.infomask & XMIN_INVALID == 0 && tuple.xmin != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Even transactions committed. A multixact's updater has its number.
    struct Log {
        oldest: u64,
        next: u64,
    }

    impl CommitLog for Log {
        fn did_commit(&mut self, xid: u64) -> Option<bool> {
            (xid >= self.oldest).then_some(xid.is_multiple_of(2))
        }

        fn updater(&mut self, multi: u32) -> Option<u32> {
            Some(multi)
        }

        fn next_xid(&mut self) -> u64 {
            self.next
        }
    }

    const EPOCH: u64 = 1 << 32;

    /// Judges a row of a table that was written while the ids wrapped around.
    fn judge(log: Log, xmin: u32, xmax: u32, infomask: u16) -> Result<bool> {
        let horizon = Horizon {
            frozen_xid: u32::MAX - 99,
            next_xid: EPOCH + 100,
            min_multi: 1,
            next_multi: 500,
        };
        let mut row = [0; 24];
        row[..4].copy_from_slice(&xmin.to_le_bytes());
        row[4..8].copy_from_slice(&xmax.to_le_bytes());
        row[20..22].copy_from_slice(&infomask.to_le_bytes());
        row[22] = 24;
        Visibility::new(log, horizon).is_live(&Tuple::parse(&row).unwrap())
    }

    #[test]
    fn ids_on_both_sides_of_a_wraparound_are_judged_in_their_own_epoch() {
        let log = || Log { oldest: EPOCH - 50, next: EPOCH + 200 };
        assert_eq!(judge(log(), u32::MAX - 1, 11, 0), Ok(true));
        assert_eq!(judge(log(), u32::MAX - 1, 10, 0), Ok(false));
        assert_eq!(judge(log(), u32::MAX, 0, XMAX_INVALID), Ok(false));
        let old = u32::MAX - 61;
        assert_eq!(judge(log(), old, 0, XMAX_INVALID), Err(Unreadable::TransactionForgotten(old)));
        assert_eq!(judge(log(), old, 0, XMIN_COMMITTED | XMAX_INVALID), Ok(true));
        for impossible in [100, u32::MAX - 101] {
            assert!(matches!(judge(log(), impossible, 0, 0), Err(Unreadable::Damaged(_))));
        }
    }

    #[test]
    fn ids_that_have_been_given_out_again_are_refused() {
        let (soon, much_later) = (EPOCH + 200, 2 * EPOCH + 200);
        let at = |next| Log { oldest: next - 300, next };
        assert_eq!(judge(at(much_later), 10, 0, 0), Err(Unreadable::TransactionForgotten(10)));
        let updated = XMIN_COMMITTED | XMAX_IS_MULTI;
        assert_eq!(judge(at(soon), 10, 20, updated), Ok(false));
        assert_eq!(judge(at(soon), 10, 21, updated), Ok(true));
        assert_eq!(judge(at(soon), 10, 150, updated), Err(Unreadable::MultixactForgotten(150)));
        assert_eq!(judge(at(much_later), 10, 20, updated), Err(Unreadable::MultixactForgotten(20)));
        assert_eq!(judge(at(much_later), 10, 20, updated | XMAX_LOCK_ONLY), Ok(true));
    }
}
