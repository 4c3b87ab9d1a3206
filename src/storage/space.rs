//! The free space of a tablespace's file system.

use std::io;
use std::time::Duration;

use crate::pg::local::Local;
use crate::pg::{GB, process, smgr};
use crate::settings;

/// No writer fills `MARGIN` in the time that a reading is kept.
const KEPT_FOR: Duration = Duration::from_millis(50);
const MARGIN: u64 = GB;

#[derive(Clone, Copy)]
struct Reading {
    tablespace: u32,
    free: u64,
    taken: Duration,
}

static LAST: Local<Option<Reading>> = Local::new(None);

/// The bytes that the server may still write.
pub fn free(tablespace: u32) -> io::Result<u64> {
    let mut directory = smgr::temp_directory(tablespace);
    directory.pop();
    let stat = rustix::fs::statvfs(directory)?;
    Ok(stat.f_bavail.saturating_mul(stat.f_frsize))
}

/// As [`free`], but far above any reserve a stream of drops shares one reading.
pub fn recently_free(tablespace: u32) -> io::Result<u64> {
    let now = process::now();
    let still_holds = |last: &Reading| {
        last.tablespace == tablespace
            && now < last.taken + KEPT_FOR
            && last.free >= settings::min_free_space() + MARGIN
    };
    if let Some(last) = LAST.with(|last| *last).filter(still_holds) {
        return Ok(last.free);
    }
    let free = free(tablespace)?;
    LAST.with(|last| *last = Some(Reading { tablespace, free, taken: now }));
    Ok(free)
}
