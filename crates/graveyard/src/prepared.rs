//! The deletes of prepared transactions under `defer_prepared`. They wait in shared memory from
//! PREPARE until a transaction that knows of the commit has made them its own, and has committed.

use crate::Locator;

/// `L` is what the caller wants to know of a delete besides.
#[derive(Clone, Copy)]
pub struct Delete<L> {
    pub locator: Locator,
    /// The prepared transaction. It is 0 in an unused place.
    pub xid: u64,
    pub label: L,
    /// The backend whose running transaction has taken it over, or 0.
    claimed_by: i32,
}

impl<L> Delete<L> {
    pub fn new(locator: Locator, xid: u64, label: L) -> Self {
        Self { locator, xid, label, claimed_by: 0 }
    }

    fn is_free_in(&self, database: u32) -> bool {
        self.locator.database == database && self.claimed_by == 0
    }
}

pub struct PreparedDeletes<L: 'static> {
    all: &'static mut [Delete<L>],
    len: usize,
}

impl<L: Copy> PreparedDeletes<L> {
    pub fn new(room: &'static mut [Delete<L>]) -> Self {
        Self { all: room, len: 0 }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Delete<L>> {
        self.all.iter().take(self.len)
    }

    /// Takes all of a transaction's deletes, or none.
    pub fn add(&mut self, deletes: &[Delete<L>]) -> bool {
        let Some(room) = self.all.get_mut(self.len..self.len + deletes.len()) else { return false };
        room.copy_from_slice(deletes);
        self.len += deletes.len();
        true
    }

    /// The first transaction after `after` that has unclaimed deletes in a database.
    pub fn next_unclaimed(&self, database: u32, after: u64) -> Option<u64> {
        let free = self.iter().filter(|delete| delete.is_free_in(database));
        free.map(|delete| delete.xid).filter(|&xid| xid > after).min()
    }

    /// Gives a backend the unclaimed deletes of a transaction that has committed, as it takes them.
    pub fn claim(&mut self, database: u32, xid: u64, pid: i32) -> impl Iterator<Item = Delete<L>> {
        let of_xid = self.all[..self.len].iter_mut().filter(move |delete| delete.xid == xid);
        of_xid.filter(move |delete| delete.is_free_in(database)).map(move |delete| {
            delete.claimed_by = pid;
            *delete
        })
    }

    /// The claimant's commit record has deleted them. After a rollback they wait for the next.
    pub fn end_claims(&mut self, pid: i32, has_committed: bool) {
        if has_committed {
            return self.remove(|delete| delete.claimed_by == pid);
        }
        for delete in self.all[..self.len].iter_mut().filter(|delete| delete.claimed_by == pid) {
            delete.claimed_by = 0;
        }
    }

    /// For a transaction that was rolled back, or whose PREPARE failed.
    pub fn forget_transaction(&mut self, xid: u64) {
        self.remove(|delete| delete.xid == xid);
    }

    pub fn forget_database(&mut self, database: u32) {
        self.remove(|delete| delete.locator.database == database);
    }

    fn remove(&mut self, goes: impl Fn(&Delete<L>) -> bool) {
        for index in (0..self.len).rev() {
            if goes(&self.all[index]) {
                self.len -= 1;
                self.all[index] = self.all[self.len];
                self.all[self.len].xid = 0;
            }
        }
    }
}
