//! Who holds each of many locks.
//!
//! `GetLockConflicts` takes a lightweight lock of every process for each lock that it is asked
//! about, which is as slow as taking the lock. One quick look first rules out most of them.

use pgrx::pg_sys::{self, Oid};

use super::compat;
use crate::pg::storage::lmgr::Lock;
use crate::pg::storage::proc::{VirtualXid, processes};

const SLOTS_PER_GROUP: usize = 16;
const BITS_PER_SLOT: usize = 3;
const FILTER_WORDS: usize = 64;

/// The relations that others had in their fast-path slots a moment ago, as a Bloom filter. The
/// slots are read without a lock, so this may only guide a try, and never stand in for one.
pub struct Holders([u64; FILTER_WORDS]);

impl Holders {
    pub fn look() -> Self {
        let mut filter = Self([0; FILTER_WORDS]);
        // SAFETY: every PGPROC and its slots live as long as the server, and each read is of one word.
        unsafe {
            let (me, database) = (pg_sys::MyProc, pg_sys::MyDatabaseId);
            for process in processes() {
                if (&raw const (*process).databaseId).read_volatile() != database || process == me {
                    continue;
                }
                let slots = compat::fast_path(process);
                for group in 0..slots.groups {
                    let mut bits = slots.bits.add(group).read_volatile();
                    while bits != 0 {
                        let slot = bits.trailing_zeros() as usize / BITS_PER_SLOT;
                        let relation = slots.relations.add(group * SLOTS_PER_GROUP + slot);
                        let (word, bit) = place_of(relation.read_volatile());
                        filter.0[word] |= bit;
                        bits &= bits - 1;
                    }
                }
            }
        }
        filter
    }

    /// The other transactions that hold `lock` in a conflicting mode.
    pub fn of(&self, lock: Lock) -> Vec<VirtualXid> {
        let in_fast_path = lock.object.as_relation().is_some_and(|relation| {
            let (word, bit) = place_of(relation);
            self.0[word] & bit != 0
        });
        // SAFETY: core only reads the tag. In spite of its name, this counts holders too.
        let in_main_table = || unsafe { pg_sys::LockWaiterCount(&lock.tag()) } > 0;
        if in_fast_path || in_main_table() { lock.holders() } else { Vec::new() }
    }

    pub fn exist(&self, lock: Lock) -> bool {
        !self.of(lock).is_empty()
    }
}

fn place_of(relation: Oid) -> (usize, u64) {
    let number = relation.to_u32() as usize;
    (number / 64 % FILTER_WORDS, 1 << (number % 64))
}
