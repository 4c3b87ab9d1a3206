//! Prepared transactions, whose deletes wait until some backend learns of their commit.

use std::collections::BTreeMap;

use fastrand::Rng;
use graveyard::Locator;
use graveyard::prepared::{Delete, PreparedDeletes};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Undecided,
    Committed,
    RolledBack,
    /// A claimant's commit record has deleted its storage.
    Deleted,
}

pub struct Prepared {
    deletes: PreparedDeletes<()>,
    /// Transaction N drops the storage with number N.
    fates: BTreeMap<u64, Fate>,
    /// What each of two backends has claimed in its running transaction.
    claims: [Vec<Locator>; 2],
}

fn pid(backend: usize) -> i32 {
    backend as i32 + 1
}

impl Prepared {
    pub fn new() -> Self {
        let room = vec![Delete::new(Locator::default(), 0, ()); 4].leak();
        Self {
            deletes: PreparedDeletes::new(room),
            fates: BTreeMap::new(),
            claims: [vec![], vec![]],
        }
    }

    /// Takes one step. Returns the storage that a commit record deletes now.
    pub fn act(&mut self, random: &mut Rng) -> Vec<Locator> {
        let (backend, database) = (random.usize(..2), random.u32(..2));
        match random.u8(..4) {
            0 => self.prepare(database),
            1 => {
                let undecided = self.fates.values_mut().filter(|fate| **fate == Fate::Undecided);
                if let Some(fate) = random.choice(Vec::from_iter(undecided)) {
                    *fate = if random.bool() { Fate::Committed } else { Fate::RolledBack };
                }
            }
            2 => self.claim(backend, database),
            _ => return self.end_transaction(backend, random.u8(..4) > 0),
        }
        Vec::new()
    }

    fn prepare(&mut self, database: u32) {
        let xid = self.fates.len() as u64 + 1;
        let locator = Locator { tablespace: 0, database, number: xid as u32 };
        if self.deletes.add(&[Delete::new(locator, xid, ())]) {
            self.fates.insert(xid, Fate::Undecided);
        }
    }

    fn claim(&mut self, backend: usize, database: u32) {
        let mut after = 0;
        while let Some(xid) = self.deletes.next_unclaimed(database, after) {
            match self.fates[&xid] {
                Fate::Undecided => {}
                Fate::RolledBack => self.deletes.forget_transaction(xid),
                Fate::Committed | Fate::Deleted => {
                    for delete in self.deletes.claim(database, xid, pid(backend)) {
                        assert_eq!(delete.locator.database, database);
                        self.claims[backend].push(delete.locator);
                    }
                }
            }
            after = xid;
        }
    }

    fn end_transaction(&mut self, backend: usize, commits: bool) -> Vec<Locator> {
        self.deletes.end_claims(pid(backend), commits);
        let claimed = std::mem::take(&mut self.claims[backend]);
        if !commits {
            return Vec::new();
        }
        for locator in &claimed {
            let fate = self.fates.insert(locator.number.into(), Fate::Deleted);
            assert_eq!(fate, Some(Fate::Committed), "invariant 4: deleted {locator:?}");
        }
        claimed
    }

    /// One more COMMIT PREPARED in each database leaves nothing that has committed.
    pub fn assert_none_leaks(&mut self) {
        for backend in 0..2 {
            self.end_transaction(backend, false);
        }
        for database in 0..2 {
            self.claim(0, database);
            self.end_transaction(0, true);
        }
        assert!(self.fates.values().all(|&fate| fate != Fate::Committed), "{:?}", self.fates);
        assert!(self.deletes.iter().all(|delete| self.fates[&delete.xid] == Fate::Undecided));
    }
}
