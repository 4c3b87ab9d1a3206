//! `trim_table`: the last step of VACUUM alone, for a table, its partitions and their TOAST tables.

use std::time::Duration;

use pgrx::PgSqlErrorCode::{self, *};
use pgrx::pg_sys::{self, BlockNumber, Datum, Oid};

use super::cut::{self, Outcome};
use super::heap::Heap;
use crate::pg::access::relation::Relation;
use crate::pg::access::xact::{self, Subtransaction};
use crate::pg::access::xlog;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits;
use crate::pg::compat;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::process;

/// How long locks are tried for since the last block was freed. After that each relation that is
/// left gets one try.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(10);

pub fn trim_table(call: Call) -> Result<Datum, Report> {
    let table = call.oid_argument().unwrap_or(Oid::INVALID);
    let class = check(table)?;
    let mut trim = Trim { freed: 0, deadline: process::now() + PATIENCE };
    if class.kind() == pg_sys::RELKIND_PARTITIONED_TABLE {
        // The parent is not locked: DDL that waited for it would block all its readers.
        pg_inherits::with_inheritors(table)
            .into_iter()
            .for_each(|partition| trim.partition(partition));
    } else {
        match trim.table(table, &class) {
            Ok(()) => {}
            Err(Unfit::Gone) => return Err(missing(table)),
            Err(Unfit::Forbidden) => return Err(forbidden(&class)),
            Err(Unfit::NoHeap) => {
                let why = "it does not use the heap access method";
                return Err(refuse(&class, ERRCODE_FEATURE_NOT_SUPPORTED, why));
            }
        }
    }
    Ok(trim.freed.into())
}

fn check(table: Oid) -> Result<Class, Report> {
    let class = Class::find(table).ok_or_else(|| missing(table))?;
    let refuse = |code, why| Err(refuse(&class, code, why));
    let wrong_kind = match class.kind() {
        pg_sys::RELKIND_RELATION
        | pg_sys::RELKIND_PARTITIONED_TABLE
        | pg_sys::RELKIND_MATVIEW
        | pg_sys::RELKIND_TOASTVALUE => None,
        pg_sys::RELKIND_VIEW => Some("it is a view"),
        pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX => Some("it is an index"),
        pg_sys::RELKIND_SEQUENCE => Some("it is a sequence"),
        pg_sys::RELKIND_FOREIGN_TABLE => Some("it is a foreign table"),
        _ => Some("it is not a table"),
    };
    if xlog::in_recovery() {
        refuse(ERRCODE_READ_ONLY_SQL_TRANSACTION, "the server is a standby in recovery")
    } else if xact::is_block() {
        // As for VACUUM: no rollback undoes a cut, and earlier statements may still hold locks.
        refuse(ERRCODE_ACTIVE_SQL_TRANSACTION, "trim_table cannot run inside a transaction block")
    } else if xact::is_inside_function() {
        let why = "trim_table cannot run inside a function, procedure or DO block";
        refuse(ERRCODE_ACTIVE_SQL_TRANSACTION, why)
    } else if !class.user_may_vacuum() {
        Err(forbidden(&class))
    } else if let Some(why) = wrong_kind {
        refuse(ERRCODE_WRONG_OBJECT_TYPE, why)
    } else if class.is_temporary() && !class.is_my_temporary() {
        refuse(ERRCODE_FEATURE_NOT_SUPPORTED, "it is a temporary table of another session")
    } else {
        Ok(class)
    }
}

fn missing(table: Oid) -> Report {
    Report::new(format!("relation with OID {} does not exist", table.to_u32()))
        .code(ERRCODE_UNDEFINED_TABLE)
}

fn forbidden(class: &Class) -> Report {
    refuse(class, ERRCODE_INSUFFICIENT_PRIVILEGE, "permission to vacuum it is denied")
}

fn refuse(class: &Class, code: PgSqlErrorCode, why: &str) -> Report {
    Report::new([b"cannot trim \"", class.name().bytes(), b"\" because ", why.as_bytes()].concat())
        .code(code)
}

/// What only shows once a table is locked.
enum Unfit {
    Gone,
    Forbidden,
    NoHeap,
}

struct Trim {
    freed: i64,
    deadline: Duration,
}

impl Trim {
    /// As in VACUUM, a partition that cannot be processed does not stop the others.
    fn partition(&mut self, partition: Oid) {
        let is_table = |class: &Class| class.kind() == pg_sys::RELKIND_RELATION;
        if let Some(class) = Class::find(partition).filter(is_table)
            && let Err(Unfit::Forbidden) = self.table(partition, &class)
        {
            forbidden(&class).notice();
        }
    }

    /// Trims a table and its TOAST table, and keeps no lock on them.
    fn table(&mut self, table: Oid, class: &Class) -> Result<(), Unfit> {
        let finished = self.with_maintenance_lock(table, |trim, relation| {
            let relation = relation.ok_or(Unfit::Gone)?;
            if !Class::find(table).is_some_and(|class| class.user_may_vacuum()) {
                return Err(Unfit::Forbidden);
            }
            let finished = trim.heap(&Heap::of(relation).ok_or(Unfit::NoHeap)?, relation);
            let toast_finished = relation.toast_oid().is_none_or(|toast| {
                let body = |trim: &mut Self, toast: Option<&Relation>| {
                    toast.and_then(Heap::of).is_none_or(|toast| trim.heap(&toast, relation))
                };
                trim.with_maintenance_lock(toast, body).unwrap_or(false)
            });
            Ok(finished && toast_finished)
        });
        if !finished.transpose()?.unwrap_or(false) {
            let name = class.name();
            Report::new(
                [b"stopped trimming \"", name.bytes(), b"\" because it is in use"].concat(),
            )
            .notice();
        }
        Ok(())
    }

    /// Runs `body` under SHARE UPDATE EXCLUSIVE, which keeps out other maintenance and DDL, but no
    /// reader or writer. None if the lock was not to be had.
    fn with_maintenance_lock<T>(
        &mut self,
        oid: Oid,
        body: impl FnOnce(&mut Self, Option<&Relation>) -> T,
    ) -> Option<T> {
        const LOCK: LockMode = LockMode::ShareUpdateExclusive;
        process::check_for_interrupts();
        self.lock(oid, LOCK, || false).then(|| {
            let relation = Relation::open(oid, LOCK);
            let result = body(self, relation.as_ref());
            // Opening it has taken the lock a second time.
            if relation.map(drop).is_some() {
                LOCK.release(oid);
            }
            LOCK.release(oid);
            result
        })
    }

    /// Returns whether the whole tail is gone. `table` is the heap's own relation, or the table
    /// whose TOAST it holds.
    fn heap(&mut self, heap: &Heap, table: &Relation) -> bool {
        let relation = heap.relation;
        relation.check_not_in_use(c"trim_table");
        let blocks_others = || {
            [relation, table].iter().any(|held| held.has_waiters(LockMode::ShareUpdateExclusive))
        };
        let before = relation.blocks();
        // This look finds out whether the exclusive lock is needed, and reads a short tail in.
        if compat::old_snapshots_need_empty_pages()
            || cut::empty_slice(heap, before, blocks_others).0 == before
        {
            return true;
        }
        let mut size = before;
        let finished = loop {
            let lock = || self.lock(relation.oid(), LockMode::AccessExclusive, blocks_others);
            // A standby lets go of the lock when it replays the rollback. It would otherwise hold
            // those of all partitions until the statement ends. The cut itself is not undone.
            let rolled_back = Subtransaction::begin();
            let outcome = cut::hold(heap, size, lock);
            drop(rolled_back);
            heap.flush_wal_ahead();
            match outcome {
                Outcome::Busy | Outcome::Grown => break false,
                Outcome::Yielded(end) => self.note_progress(&mut size, end),
                Outcome::Finished(end) => {
                    self.note_progress(&mut size, end);
                    break true;
                }
            }
            if blocks_others() {
                break false;
            }
        };
        if size < before {
            heap.record_size(size);
        }
        finished
    }

    fn note_progress(&mut self, size: &mut BlockNumber, end: BlockNumber) {
        if end < *size {
            self.freed += i64::from(*size - end);
            (*size, self.deadline) = (end, process::now() + PATIENCE);
        }
    }

    /// Never joins the lock's queue, where it would block those behind it.
    fn lock(&self, relation: Oid, lock: LockMode, give_up: impl Fn() -> bool) -> bool {
        while !lock.try_on(relation) {
            if process::now() >= self.deadline || give_up() {
                return false;
            }
            process::sleep(Some(RETRY), c"LazyDropTrimLock");
            process::check_for_interrupts();
        }
        true
    }
}
