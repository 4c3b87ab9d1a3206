//! `lazy_drop.max_replay_lock_stall`: on a standby, replay waits for a long query outside the lock
//! queue.
//!
//! It takes no lock here. It only puts off core's redo of `XLOG_STANDBY_LOCK` until the table's
//! holders are all short queries. Deadlocks and cancellations remain core's business, so replay
//! goes on to core whenever one of those may be due.

use std::ffi::c_int;
use std::time::Duration;

use memory::TryPush;
use pgrx::pg_sys::{self, LOCKTAG, TimestampTz, XLogReaderState, xl_standby_lock};

use super::waiters::{self, Waiter};
use super::{compat, log, settings};
use crate::monitoring::stats::Counter;
use crate::pg::access::rmgr::{self, Manager, Redo};
use crate::pg::compat::lock_held_by_me;
use crate::pg::storage::proc::VirtualXid;
use crate::pg::utils::elog::{Report, guarded};
use crate::pg::utils::local::Local;
use crate::pg::utils::process::{self, now};

const ACCESS_EXCLUSIVE: c_int = pg_sys::AccessExclusiveLock as c_int;
/// The longest time between two looks at the holders.
const POLL: Duration = Duration::from_millis(10);
/// The most lag that queries which got ahead of replay may add before it stops letting others by.
const MOST_EXTRA_LAG: Duration = Duration::from_secs(2);

static CORE_REDO: Local<Option<Redo>> = Local::new(None);
static EXTRA_LAG: Local<ExtraLag> = Local::new(ExtraLag { receipt: 0, lag: Duration::ZERO });

/// The time spent on queries that stock would have queued behind replay. It counts until replay has
/// caught up, which is when core moves the WAL's receipt time on.
#[derive(Clone, Copy)]
struct ExtraLag {
    receipt: TimestampTz,
    lag: Duration,
}

pub fn install() {
    let core = rmgr::wrap(Manager::Standby, redo);
    CORE_REDO.with(|slot| *slot = core);
}

unsafe extern "C-unwind" fn redo(record: *mut XLogReaderState) {
    // SAFETY: core calls this directly, with the record that it is replaying.
    unsafe {
        let unexplained = guarded(|| {
            let mut unexplained = None;
            // There are no queries before that state.
            if { pg_sys::standbyState } == pg_sys::HotStandbyState::STANDBY_SNAPSHOT_READY
                && settings::max_replay_lock_stall().is_some()
            {
                for lock in locks_in(record) {
                    unexplained = wait_for_long_queries(lock).or(unexplained);
                }
            }
            unexplained
        });
        if let Some(core) = CORE_REDO.with(|core| *core) {
            core(record);
        }
        if let Some((wait, reason)) = unexplained {
            guarded(|| {
                if now() - wait.began >= waiters::deadlock_timeout() {
                    wait.log("has waited in the queue for", reason);
                }
            });
        }
    }
}

/// # Safety
/// `record` must be the standby record that is being replayed.
unsafe fn locks_in<'a>(record: *mut XLogReaderState) -> &'a [xl_standby_lock] {
    // SAFETY: the data is aligned, and is read as the type that the record's own header names.
    unsafe {
        let record = &*(*record).record;
        if u32::from(record.header.xl_info) & !pg_sys::XLR_INFO_MASK != pg_sys::XLOG_STANDBY_LOCK {
            return &[];
        }
        let data = record.main_data.cast::<pg_sys::xl_standby_locks>();
        std::slice::from_raw_parts((&raw const (*data).locks).cast(), (*data).nlocks as usize)
    }
}

/// Returns the wait if it had to end before any holder was known to be a long query. A backlog may
/// hold thousands of those, so the log is told only afterwards, if core's own wait has lasted.
fn wait_for_long_queries(lock: &xl_standby_lock) -> Option<(Wait, ReasonToQueue)> {
    let tag = LOCKTAG {
        locktag_field1: lock.dbOid.to_u32(),
        locktag_field2: lock.relOid.to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    // Each standby snapshot logs the primary's locks again, even those of a transaction that ends
    // meanwhile. Core skips these, so replay must not wait for them.
    // SAFETY: the tests of `StandbyAcquireAccessExclusiveLock`, and a look at this process's locks.
    let is_skipped = unsafe {
        lock.xid == pg_sys::InvalidTransactionId
            || lock_held_by_me(&tag, ACCESS_EXCLUSIVE)
            || pg_sys::TransactionIdDidCommit(lock.xid)
            || pg_sys::TransactionIdDidAbort(lock.xid)
    };
    if is_skipped {
        return None;
    }
    let mut wait = Wait { tag, began: now(), is_counted: false, is_logged: false };
    let reason = wait.until_holders_are_short().err()?;
    if !wait.is_counted {
        return Some((wait, reason));
    }
    wait.log("joins the queue for", reason);
    None
}

struct Wait {
    tag: LOCKTAG,
    began: Duration,
    is_counted: bool,
    is_logged: bool,
}

/// A sentence for the log, on why replay joins the queue while a long query may be in its way.
type ReasonToQueue = &'static str;

impl Wait {
    /// Waits for those who hold the lock now, then for those who hold it by then, and so on. If one
    /// such generation ends within the stall, all who hold the lock have got it within that time.
    fn until_holders_are_short(&mut self) -> Result<(), ReasonToQueue> {
        let mut got_ahead = false;
        loop {
            let mut generation = Vec::new();
            let holders = self.holders().iter().copied();
            generation.try_extend(holders).map_err(|_| "The server is out of memory.")?;
            if !self.outlast(generation, got_ahead)? {
                return Ok(());
            }
            got_ahead = true;
        }
    }

    /// Returns whether that took longer than the stall. `got_ahead` tells that stock would have
    /// queued these behind replay.
    fn outlast(
        &mut self,
        mut generation: Vec<VirtualXid>,
        got_ahead: bool,
    ) -> Result<bool, ReasonToQueue> {
        let (began, lag_before) = (now(), extra_lag());
        let mut is_long = false;
        while !generation.is_empty() {
            let stall = check_for_reasons_to_queue()?;
            let waited = now() - began;
            is_long = waited > stall;
            if is_long {
                self.report(&generation);
                if got_ahead {
                    set_extra_lag(lag_before + waited);
                }
            }
            sleep((waited / 4).min(POLL));
            let holders = self.holders();
            generation.retain(|transaction| holders.contains(transaction));
        }
        Ok(is_long)
    }

    /// The result is overwritten by the next call, hence the borrow.
    fn holders(&mut self) -> &[VirtualXid] {
        let mut count = 0;
        // SAFETY: in the startup process of a hot standby, core returns its one static array.
        unsafe {
            let ids = pg_sys::GetLockConflicts(&self.tag, ACCESS_EXCLUSIVE, &mut count);
            std::slice::from_raw_parts(ids.cast(), count as usize)
        }
    }

    /// Counts the wait once, and logs it once, after `deadlock_timeout`.
    fn report(&mut self, holders: &[VirtualXid]) {
        if !self.is_counted {
            self.is_counted = true;
            Counter::LockRetries.add(1);
        }
        if !self.is_logged && now() - self.began >= waiters::deadlock_timeout() {
            self.is_logged = true;
            self.log("still waiting for", &log::held_by(holders.iter().copied()));
        }
    }

    fn log(&self, what: &str, detail: &str) {
        // SAFETY: reads a setting.
        let is_wanted = waiters::log_lock_waits() || unsafe { pg_sys::log_recovery_conflict_waits };
        if is_wanted {
            let message = format!(
                "lazy_drop: recovery {what} AccessExclusiveLock on relation {} of database {} after {:.3} ms",
                self.tag.locktag_field2,
                self.tag.locktag_field1,
                (now() - self.began).as_secs_f64() * 1e3
            );
            Report::new(message).detail(detail).log();
        }
    }
}

/// Acts on the startup process's signals. Returns the stall if replay may stay outside the queue.
fn check_for_reasons_to_queue() -> Result<Duration, ReasonToQueue> {
    unsafe extern "C" {
        fn IsPromoteSignaled() -> bool;
    }
    compat::handle_startup_interrupts();
    let stall = settings::max_replay_lock_stall().ok_or("The setting has been turned off.")?;
    // SAFETY: both only read. The signal stays set, for core to act on.
    if unsafe { IsPromoteSignaled() || pg_sys::PromoteIsTriggered() } {
        return Err("The server is being promoted.");
    }
    if Waiter::all().any(|waiter| waiter.wants_my_lock()) {
        return Err("A query waits for a lock that replay holds.");
    }
    let receipt = Receipt::of_current_record();
    // At its limit core cancels every holder. The short ones need the time to finish before that.
    if receipt.limit.is_some_and(|limit| receipt.age() + stall + POLL >= limit) {
        return Err("The standby's maximum delay is nearly used up.");
    }
    // Those who got ahead still have to end once replay is in the queue, hence the small share.
    let allowed = receipt.limit.map_or(MOST_EXTRA_LAG, |limit| MOST_EXTRA_LAG.min(limit / 8));
    if extra_lag() > allowed {
        return Err("Queries that began later have held replay back for long enough.");
    }
    Ok(stall)
}

/// What `GetStandbyLimitTime` goes by.
struct Receipt {
    time: TimestampTz,
    /// `max_standby_streaming_delay` or `max_standby_archive_delay`.
    limit: Option<Duration>,
}

impl Receipt {
    fn of_current_record() -> Self {
        let (mut time, mut is_streamed) = (0, false);
        // SAFETY: this is the startup process, and the rest reads settings.
        let milliseconds = unsafe {
            pg_sys::GetXLogReceiptTime(&mut time, &mut is_streamed);
            if is_streamed {
                pg_sys::max_standby_streaming_delay
            } else {
                pg_sys::max_standby_archive_delay
            }
        };
        Self { time, limit: u64::try_from(milliseconds).ok().map(Duration::from_millis) }
    }

    fn age(&self) -> Duration {
        Duration::from_micros((process::timestamp() - self.time).max(0) as u64)
    }
}

fn extra_lag() -> Duration {
    let extra = EXTRA_LAG.with(|extra| *extra);
    if extra.receipt == Receipt::of_current_record().time { extra.lag } else { Duration::ZERO }
}

fn set_extra_lag(lag: Duration) {
    let receipt = Receipt::of_current_record().time;
    EXTRA_LAG.with(|extra| *extra = ExtraLag { receipt, lag });
}

/// Shows the wait event of stock's wait. Registering one of our own could fail, and in this process
/// every error is fatal.
fn sleep(span: Duration) {
    let events = pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let wait_event = pg_sys::PG_WAIT_LOCK | pg_sys::LockTagType::LOCKTAG_RELATION;
    // SAFETY: only sleeps. Without `WL_LATCH_SET` the latch is left as it is.
    unsafe {
        pg_sys::WaitLatch(
            pg_sys::MyLatch,
            events as c_int,
            span.as_millis().max(1) as _,
            wait_event,
        )
    };
}
