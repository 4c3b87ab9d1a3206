//! The times to which `keep_longer` has extended a table's keeping, a line for each. The latest counts.
//!
//! The file is only appended to. So neither a second caller nor a crash can shorten the time: a
//! line that is cut off reads as an earlier one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use super::files::{Files, open_regular};
use super::syncs::Syncs;

/// No `i64` has more digits.
const LONGEST_LINE: u64 = 21;

pub fn append(files: &Files, kept_until: i64, fsync: bool) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(files.extensions())?;
    file.write_all(format!("\n{kept_until}").as_bytes())?;
    if fsync {
        file.sync_all()?;
    }
    Syncs::new(fsync).sync(&files.directory)
}

/// The later of `described`, which is the time in the table's description, and all extensions.
pub fn kept_until(files: &Files, described: i64) -> io::Result<i64> {
    let mut file = match open_regular(&files.extensions()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(described),
        file => BufReader::new(file?),
    };
    let (mut latest, mut line) = (described, Vec::new());
    while file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        if let Ok(time) = String::from_utf8_lossy(&line).trim_end().parse() {
            latest = latest.max(time);
        }
        line.clear();
    }
    Ok(latest)
}
