//! `trim_table`: the last step of VACUUM alone, for a table, its partitions and their TOAST tables.

use std::time::Duration;

use pgrx::PgSqlErrorCode::{self, *};
use pgrx::pg_sys::{self, Datum, Oid};

use super::cut::{self, Attempt, Stop};
use super::heap::Heap;
use crate::pg::access::relation::Relation;
use crate::pg::access::xact::{self, Subtransaction};
use crate::pg::access::xlog;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits;
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::process;
use crate::truncate::compat;

/// We poll for locks until this long after a block was last freed. Each relation that is left then
/// gets a single try.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(10);

pub fn trim_table(call: Call) -> Result<Datum, Report> {
    let table = call.oid_argument().unwrap_or(Oid::INVALID);
    let class = check(table)?;
    let mut trim = Trim { freed: 0, deadline: process::now() + LOCK_TIMEOUT };
    if class.kind() == pg_sys::RELKIND_PARTITIONED_TABLE {
        // The parent is not locked: DDL that waited for it would block all its readers.
        for partition in pg_inherits::with_inheritors(table) {
            trim.partition(partition);
        }
    } else {
        match trim.table(table) {
            Ok(()) => {}
            Err(Obstacle::InUse) => in_use(&class).notice(),
            Err(Obstacle::Gone) => return Err(missing(table)),
            Err(Obstacle::Forbidden) => return Err(forbidden(&class)),
            Err(Obstacle::NoHeap) => {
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
    } else if is_inside_function() {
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

fn in_use(class: &Class) -> Report {
    Report::new([b"stopped trimming \"", class.name().bytes(), b"\" because it is in use"].concat())
}

/// Why a table was not trimmed, or not to the end.
enum Obstacle {
    InUse,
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
        let Some(class) = Class::find(partition).filter(is_table) else { return };
        match self.table(partition) {
            Err(Obstacle::InUse) => in_use(&class).notice(),
            Err(Obstacle::Forbidden) => forbidden(&class).notice(),
            Ok(()) | Err(Obstacle::Gone | Obstacle::NoHeap) => {}
        }
    }

    /// Trims a table and its TOAST table, and keeps no lock on them.
    fn table(&mut self, oid: Oid) -> Result<(), Obstacle> {
        self.with_maintenance_lock(oid, |trim, table| {
            if !Class::find(oid).is_some_and(|class| class.user_may_vacuum()) {
                return Err(Obstacle::Forbidden);
            }
            let result = trim.heap(&Heap::of(table).ok_or(Obstacle::NoHeap)?, table);
            let Some(toast) = table.toast_oid() else { return result };
            let toast_result = trim.with_maintenance_lock(toast, |trim, toast| {
                Heap::of(toast).map_or(Ok(()), |heap| trim.heap(&heap, table))
            });
            if let Err(Obstacle::InUse) = toast_result { toast_result } else { result }
        })
    }

    /// Runs `body` under SHARE UPDATE EXCLUSIVE, which keeps out other maintenance and DDL, but no
    /// reader or writer.
    fn with_maintenance_lock(
        &mut self,
        oid: Oid,
        body: impl FnOnce(&mut Self, &Relation) -> Result<(), Obstacle>,
    ) -> Result<(), Obstacle> {
        const LOCK: LockMode = LockMode::ShareUpdateExclusive;
        process::check_for_interrupts();
        if !self.lock(oid, LOCK, || false) {
            return Err(Obstacle::InUse);
        }
        // Opening the relation, if it still exists, takes the lock a second time.
        let relation = Relation::open(oid, LOCK);
        LOCK.release(oid);
        let result = body(self, &relation.ok_or(Obstacle::Gone)?);
        LOCK.release(oid);
        result
    }

    /// `table` is the heap's own relation, or the table whose TOAST it holds.
    fn heap(&mut self, heap: &Heap, table: &Relation) -> Result<(), Obstacle> {
        let relation = heap.relation;
        relation.check_not_in_use(c"trim_table");
        let blocks_others = || {
            [relation, table].iter().any(|held| held.has_waiters(LockMode::ShareUpdateExclusive))
        };
        let mut size = relation.blocks();
        if compat::old_snapshots_need_empty_pages() {
            return Ok(());
        }
        // A look without the exclusive lock shows whether it is needed, and caches a short tail.
        let (nonempty_size, _) = cut::count_nondeletable_pages(heap, size, blocks_others);
        if nonempty_size == size {
            return Ok(());
        }
        let stop = loop {
            let lock = || self.lock(relation.oid(), LockMode::AccessExclusive, blocks_others);
            // A standby lets go of the lock when it replays the rollback. It would otherwise hold
            // those of all partitions until the statement ends. The truncation is not undone.
            let rolled_back = Subtransaction::begin();
            let unrecorded = cut::attempt(heap, size, lock);
            drop(rolled_back);
            heap.flush_wal_ahead();
            let Attempt { new_size, stop } = unrecorded.record(heap);
            if new_size < size {
                self.freed += i64::from(size - new_size);
                self.deadline = process::now() + LOCK_TIMEOUT;
                size = new_size;
            }
            if stop != Stop::LockWaiter || blocks_others() {
                break stop;
            }
        };
        if stop == Stop::Finished { Ok(()) } else { Err(Obstacle::InUse) }
    }

    /// Polls for a lock. Waiting in its queue would block everyone who comes later.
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

/// Whether a DO block, function, procedure or trigger is running this statement.
///
/// Every language, SQL included, has an entry on `error_context_stack` while its code runs. A
/// client's own statement has at most that of `exec_bind_message` or `exec_execute_message`.
fn is_inside_function() -> bool {
    unsafe extern "C" {
        fn ParamsErrorCallback(argument: *mut std::ffi::c_void);
    }
    // SAFETY: the entries lie in frames that are running, and are only read.
    let mut entries = unsafe {
        std::iter::successors(pg_sys::error_context_stack.as_ref(), |entry| entry.previous.as_ref())
    };
    let of_parameters = ParamsErrorCallback as *const ();
    entries.any(|entry| entry.callback.is_some_and(|call| call as *const () != of_parameters))
}
