//! Ending the keeping of tables. Their descriptions go for good before their segments shrink, so that no
//! power cut brings one back beside files that are short.

use std::io;

use graveyard::keeping::ledger::Reason;
use kept::description::Description;

use super::extension;
use super::files::Files;
use super::syncs::Syncs;
use crate::threads::{Task, sealed};

pub struct Withdrawal {
    pub tables: Vec<(Files, Reason)>,
    /// As `kept_until` counts.
    pub now: i64,
    pub fsync: bool,
}

pub struct Withdrawn {
    pub files: Files,
    pub reason: Reason,
    pub removed: io::Result<Removed>,
}

pub enum Removed {
    /// Someone else has removed the description.
    Nothing,
    Unreadable,
    Table(Box<Description>),
    /// It was to expire, but `keep_longer` has come first. It stays.
    Extended,
}

impl Removed {
    pub fn description(&self) -> Option<&Description> {
        if let Self::Table(description) = self { Some(description) } else { None }
    }
}

impl sealed::Sealed for Withdrawal {}

impl Task for Withdrawal {
    type Output = Vec<Withdrawn>;

    fn run(self) -> Vec<Withdrawn> {
        let mut withdrawn = Vec::new();
        for (files, reason) in self.tables {
            let removed = match reason {
                Reason::Expired => expire(&files, self.now),
                _ => remove(&files),
            };
            withdrawn.push(Withdrawn { files, reason, removed });
        }
        let mut syncs = Syncs::new(self.fsync);
        for Withdrawn { files, .. } in &withdrawn {
            // If this fails, a description that did come back would only be refused.
            _ = syncs.sync(&files.directory);
        }
        withdrawn
    }
}

fn expire(files: &Files, now: i64) -> io::Result<Removed> {
    if extension::kept_until(files, now)? > now { Ok(Removed::Extended) } else { remove(files) }
}

/// Removes a description, without waiting for the disk.
pub fn remove(files: &Files) -> io::Result<Removed> {
    let description = files.read_head().ok().and_then(|head| head.description);
    let existed = files.remove_description()?;
    files.remove_side_files();
    Ok(match description {
        _ if !existed => Removed::Nothing,
        Some(description) => Removed::Table(description.into()),
        None => Removed::Unreadable,
    })
}
