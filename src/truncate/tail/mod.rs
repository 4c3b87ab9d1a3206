//! `trim_table`: the last step of VACUUM, without its scan of the pool.

use std::time::Duration;

use pgrx::PgSqlErrorCode::{self, *};
use pgrx::pg_sys::{self, BlockNumber, Datum, Oid};

use crate::fault;
use crate::pg::catalog::Class;
use crate::pg::fmgr::Call;
use crate::pg::heap::Heap;
use crate::pg::relation::{Lock, Relation};
use crate::pg::report::Report;
use crate::pg::{compat, process, transaction, truncation, wal};
use crate::settings;
use crate::stats::Counter;

/// How long locks are tried for, in all. The function never joins a lock's queue, where it would
/// block those behind it.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(10);
/// Blocks that are read between two looks for waiters.
const BLOCKS_PER_LOOK: BlockNumber = 32;

pub fn trim_table(call: Call) -> Result<Datum, Report> {
    let table = call.oid_argument().unwrap_or(Oid::INVALID);
    let class = check(table)?;
    let deadline = process::now() + PATIENCE;
    // As in VACUUM, this lock keeps out other maintenance and DDL, but no reader or writer.
    let (freed, finished) = if lock_politely(table, Lock::ShareUpdateExclusive, deadline, || false)
    {
        check(table)?;
        let relation =
            Relation::open(table, Lock::ShareUpdateExclusive).ok_or_else(|| missing(table))?;
        relation.check_not_in_use(c"trim_table");
        let heap = Heap::of(&relation).ok_or_else(|| {
            refuse(&class, ERRCODE_FEATURE_NOT_SUPPORTED, "it does not use the heap access method")
        })?;
        trim(&relation, &heap, deadline)
    } else {
        (0, false)
    };
    if !finished {
        Report::new(
            [b"stopped trimming \"", class.name().bytes(), b"\" because it is in use"].concat(),
        )
        .notice();
    }
    Counter::BlocksTrimmed.add(freed.into());
    Ok(i64::from(freed).into())
}

fn check(table: Oid) -> Result<Class, Report> {
    let class = Class::find(table).ok_or_else(|| missing(table))?;
    let refuse = |code, why| Err(refuse(&class, code, why));
    let wrong_kind = match class.kind() {
        pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW | pg_sys::RELKIND_TOASTVALUE => None,
        pg_sys::RELKIND_VIEW => Some("it is a view"),
        pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX => Some("it is an index"),
        pg_sys::RELKIND_SEQUENCE => Some("it is a sequence"),
        pg_sys::RELKIND_FOREIGN_TABLE => Some("it is a foreign table"),
        pg_sys::RELKIND_PARTITIONED_TABLE => {
            Some("it is a partitioned table, which has no storage")
        }
        _ => Some("it is not a table"),
    };
    if wal::in_recovery() {
        refuse(ERRCODE_READ_ONLY_SQL_TRANSACTION, "the server is a standby in recovery")
    } else if transaction::is_block() {
        // A standby would hold the exclusive lock until the whole block ends.
        refuse(ERRCODE_ACTIVE_SQL_TRANSACTION, "trim_table cannot run inside a transaction block")
    } else if !class.user_may_vacuum() {
        refuse(ERRCODE_INSUFFICIENT_PRIVILEGE, "permission to vacuum it is denied")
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

fn refuse(class: &Class, code: PgSqlErrorCode, why: &str) -> Report {
    Report::new([b"cannot trim \"", class.name().bytes(), b"\" because ", why.as_bytes()].concat())
        .code(code)
}

/// Returns the blocks freed, and whether the whole tail is gone.
fn trim(relation: &Relation, heap: &Heap, deadline: Duration) -> (BlockNumber, bool) {
    if compat::old_snapshots_need_empty_pages() {
        return (0, true);
    }
    let blocks_others = || relation.has_waiters(Lock::ShareUpdateExclusive);
    // A first look without the exclusive lock finds out whether it is needed, and reads the tail
    // in.
    let size = relation.blocks();
    let (target, mut finished) = empty_tail(heap, size, 0, blocks_others);
    let mut freed = 0;
    while finished && relation.blocks() > target {
        if !lock_politely(relation.oid(), Lock::AccessExclusive, deadline, blocks_others) {
            finished = false;
            break;
        }
        fault::point("trim_locked");
        let size = relation.blocks();
        let (end, whole) =
            empty_tail(heap, size, target, || relation.has_waiters(Lock::AccessExclusive));
        let locked = relation.exclusive().expect("the table was just locked");
        if end < size && settings::enabled() && !relation.is_my_temporary() {
            truncation::cut(&locked, end);
        } else if end < size {
            truncation::cut_with_scan(&locked, end);
        }
        freed += size - end;
        locked.unlock();
        if whole {
            break;
        }
    }
    if freed > 0 {
        heap.record_size(relation.blocks());
    }
    (freed, finished)
}

/// Where the empty tail of `size` blocks begins, looking no lower than `floor`. False if it stopped
/// early because someone waits.
fn empty_tail(
    heap: &Heap,
    size: BlockNumber,
    floor: BlockNumber,
    someone_waits: impl Fn() -> bool,
) -> (BlockNumber, bool) {
    let mut end = size;
    while end > floor && heap.block_is_empty(end - 1) {
        end -= 1;
        if (size - end).is_multiple_of(BLOCKS_PER_LOOK) {
            process::check_for_interrupts();
            if someone_waits() {
                return (end, false);
            }
        }
    }
    (end, true)
}

fn lock_politely(table: Oid, lock: Lock, deadline: Duration, give_up: impl Fn() -> bool) -> bool {
    while !lock.try_on(table) {
        if process::now() >= deadline || give_up() {
            return false;
        }
        process::sleep(Some(RETRY), c"LazyDropTrimLock");
        process::check_for_interrupts();
    }
    true
}
