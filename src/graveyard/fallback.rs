//! Why a drop is left to core (invariant 5).

use crate::pg::process;
use crate::pg::report::Report;

/// In the order of the `fallbacks_*` columns of the `stats` view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Full,
    NoWorker,
    Stalled,
    Gate,
    Overdue,
    LowDisk,
    Rollback,
    TooMany,
    InUse,
    Error,
}

impl Fallback {
    pub const COUNT: usize = Self::Error as usize + 1;

    pub fn reason(self) -> &'static str {
        match self {
            Self::Full => "the graveyard is full",
            Self::NoWorker => "the worker is not running",
            Self::Stalled => "the worker has stalled",
            Self::Gate => "the database or tablespace is being dropped or moved",
            Self::Overdue => "a checkpoint has begun since the transaction ended",
            Self::LowDisk => "free disk space is below the reserve",
            Self::Rollback => "WAL does not cover this rollback",
            Self::TooMany => "too many relations for a savepoint or beside temporary tables",
            Self::InUse => "another transaction may still read the old storage",
            Self::Error => "the hand-over failed",
        }
    }

    /// What the operator can do. None for the reasons that are part of normal operation.
    fn hint(self) -> Option<&'static str> {
        match self {
            Self::Full => {
                Some("Resume the worker, quicken its pace, or raise lazy_drop.max_graves.")
            }
            Self::NoWorker => {
                Some("If this goes on, raise max_worker_processes and restart the server.")
            }
            Self::Stalled => {
                Some("See whether the lazy_drop worker is stopped or waits for the disk.")
            }
            Self::LowDisk => Some("Add disk space, or lower lazy_drop.min_free_space."),
            Self::Gate
            | Self::Overdue
            | Self::Rollback
            | Self::TooMany
            | Self::InUse
            | Self::Error => None,
        }
    }

    pub fn count_and_warn(self) {
        let counters = super::counters();
        counters.count_fallback(self);
        if let Some(hint) = self.hint()
            && process::expects_a_worker()
            && counters.fallback_warnings[self as usize].allows()
        {
            Report::new(format!("lazy_drop is not deferring drops because {}", self.reason()))
                .detail("Nothing is lost, but such drops are as slow as without lazy_drop.")
                .hint(hint)
                .warn();
        }
    }
}
