//! The room on a tablespace's file system.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use graveyard::room::{Room, Shortage};

use crate::events::event::Event;
use crate::pg::storage::shmem::Region;
use crate::pg::storage::smgr;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::pg::{GB, MB};

/// A stream of drops shares a reading for this long, or for less if a writer at `FASTEST_WRITER`
/// could take a sixteenth of the free space meanwhile.
const KEPT_FOR: Duration = Duration::from_millis(50);
const FASTEST_WRITER: f64 = 4.0 * GB as f64;
/// How long nothing waits after a write has failed for lack of space.
const FULL_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Reading {
    tablespace: u32,
    room: Room,
    until: Duration,
}

static READINGS: Local<Vec<Reading>> = Local::new(Vec::new());
/// In seconds of the monotonic clock.
static FULL_UNTIL: Region<AtomicU64> = Region::new(c"lazy_drop space", || 0);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::SharedMemoryRequested => FULL_UNTIL.request(),
        Event::SharedMemoryCreated => FULL_UNTIL.create(|_| AtomicU64::new(0)),
        // A worker with graves looks on its next tick.
        Event::DiskFull => FULL_UNTIL.get().store((process::now() + FULL_FOR).as_secs(), Relaxed),
        _ => {}
    }
}

/// The file system of a tablespace, and the room on it.
pub fn read(tablespace: u32) -> io::Result<(u64, Room)> {
    let mut path = smgr::temp_directory(tablespace);
    path.pop();
    let (device, room) = disk::room::read(&path)?;
    Ok((device, Room { was_full: was_full(process::now()), ..room }))
}

fn was_full(now: Duration) -> bool {
    now.as_secs() < FULL_UNTIL.get().load(Relaxed)
}

/// The room, from a reading that may be a moment old.
pub fn room(tablespace: u32) -> io::Result<Room> {
    let now = process::now();
    let recent = READINGS.with(|readings| {
        readings.retain(|reading| now < reading.until);
        readings.iter().find(|reading| reading.tablespace == tablespace).copied()
    });
    if let Some(Reading { room, .. }) = recent {
        return Ok(Room { was_full: was_full(now), ..room });
    }
    let (_, room) = read(tablespace)?;
    let until =
        now + KEPT_FOR.min(Duration::from_secs_f64(room.free as f64 / 16.0 / FASTEST_WRITER));
    READINGS.with(|readings| readings.push(Reading { tablespace, room, until }));
    Ok(room)
}

/// For the DETAIL of a warning.
pub fn describe((tablespace, shortage): (u32, Shortage)) -> String {
    let what = match shortage {
        Shortage::WasFull => {
            return "A write has failed for lack of space in the last minute.".into();
        }
        Shortage::BelowReserve { free, reserve } => {
            format!("has {} MB free, and its reserve is {} MB", free / MB, reserve.div_ceil(MB))
        }
        Shortage::HiddenQuota => "is under a quota that cannot be read".into(),
        Shortage::OverLimit { pending, limit } => format!(
            "would hold {} MB of dropped data, and lazy_drop.max_pending_size is {} MB",
            pending.div_ceil(MB),
            limit / MB
        ),
    };
    format!("The tablespace with OID {tablespace} {what}.")
}
