//! The room on the file systems that hold graves.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use graveyard::pending::PendingBytes;
use graveyard::room::{Room, Shortage};

use crate::events::event::Event;
use crate::pg::storage::shmem::Region;
use crate::pg::storage::smgr;
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::pg::{GB, Locator, MB};

/// A stream of drops shares a reading for this long, or for less if a writer at `FASTEST_WRITER`
/// could take a sixteenth of the free space meanwhile.
const KEPT_FOR: Duration = Duration::from_millis(50);
const FASTEST_WRITER: f64 = 4.0 * GB as f64;
/// How long nothing waits after a write has failed for lack of space.
const FULL_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
struct Reading {
    device: u64,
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

/// The folder that holds a tablespace's databases.
pub fn tablespace_directory(tablespace: u32) -> PathBuf {
    let mut path = smgr::temp_directory(tablespace);
    path.pop();
    path
}

/// The device number of the file system that holds a folder, and the room on it.
pub fn read(directory: &Path) -> io::Result<(u64, Room)> {
    let (device, room) = disk::room::read(directory)?;
    Ok((device, Room { was_full: was_full(process::now()), ..room }))
}

/// The same for the file system with the least free space, of those that hold a tablespace's folders.
pub fn tightest(tablespace: u32) -> Option<(u64, Room)> {
    let directory = tablespace_directory(tablespace);
    let own = read(&directory).ok()?;
    let folders =
        fs::read_dir(&directory).ok()?.flatten().filter(|_| tablespace != smgr::GLOBAL_TABLESPACE);
    let databases =
        folders.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    let is_elsewhere =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|folder| folder.dev() != own.0);
    let others = databases
        .map(|entry| entry.path())
        .filter(is_elsewhere)
        .filter_map(|path| read(&path).ok());
    others.chain([own]).min_by_key(|(_, room)| room.free)
}

fn was_full(now: Duration) -> bool {
    now.as_secs() < FULL_UNTIL.get().load(Relaxed)
}

/// The room on a device, from a reading that may be a moment old. `read` makes a new one.
pub fn room_on(device: u64, read: impl FnOnce() -> io::Result<Room>) -> io::Result<Room> {
    let now = process::now();
    let recent = READINGS.with(|readings| {
        readings.retain(|reading| now < reading.until);
        readings.iter().find(|reading| reading.device == device).copied()
    });
    if let Some(Reading { room, .. }) = recent {
        return Ok(Room { was_full: was_full(now), ..room });
    }
    let room = read()?;
    let until =
        now + KEPT_FOR.min(Duration::from_secs_f64(room.free as f64 / 16.0 / FASTEST_WRITER));
    READINGS.with(|readings| readings.push(Reading { device, room, until }));
    Ok(room)
}

/// The room beside some graves. It is read in their database's folder, which may be on a volume of
/// its own. Once that folder is gone, what is left of them lies in the trash.
pub fn room_beside(graves: &PendingBytes) -> io::Result<Room> {
    let PendingBytes { tablespace, database, device, .. } = *graves;
    room_on(device, || match read(&smgr::directory(Locator { tablespace, database, number: 0 })) {
        Ok((_, room)) => Ok(room),
        Err(error) => match read(&smgr::temp_directory(tablespace))? {
            (trash_device, room) if trash_device == device => Ok(room),
            _ => Err(error),
        },
    })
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
        Shortage::FewInodes { free, reserve } => {
            format!("has {free} inodes free, and its reserve is {reserve}")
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
