//! Why a drop is left to core (invariant 5).

use crate::room::Shortage;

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
    Quota,
    Prepared,
}

impl From<Shortage> for Fallback {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::BelowReserve { .. } | Shortage::FewInodes { .. } | Shortage::WasFull => {
                Self::LowDisk
            }
            Shortage::HiddenQuota | Shortage::OverLimit { .. } => Self::Quota,
        }
    }
}

impl Fallback {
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
            Self::InUse => "a cursor or another transaction may still read the old storage",
            Self::Error => "the hand-over failed",
            Self::Prepared => "the transaction is prepared",
            Self::Quota => "a quota or lazy_drop.max_pending_size leaves no room",
        }
    }

    /// What the operator can do. None for the reasons that are part of normal operation.
    pub fn hint(self) -> Option<&'static str> {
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
            Self::Quota => Some("Set lazy_drop.max_pending_size to the space that may wait."),
            Self::TooMany => Some(
                "Drop fewer relations at once, in a transaction that uses no temporary object.",
            ),
            Self::Gate
            | Self::Overdue
            | Self::Rollback
            | Self::InUse
            | Self::Error
            | Self::Prepared => None,
        }
    }
}

/// Whether a hand-over costs the client less than stock's deletion, where each relation must be
/// taken off core's list by a `RelationPreserveStorage` that walks all of it.
pub fn unlisting_one_by_one_is_cheaper(relations: usize, bytes: u64, buffers: usize) -> bool {
    const NS_PER_LIST_ENTRY: f64 = 1.5;
    const NS_PER_UNLINK: f64 = 15_000.0;
    const NS_PER_BUFFER: f64 = 10.0;
    const NS_PER_BYTE: f64 = 0.2;
    let (relations, bytes, buffers) = (relations as f64, bytes as f64, buffers as f64);
    let stock = relations * NS_PER_UNLINK + buffers * NS_PER_BUFFER + bytes * NS_PER_BYTE;
    relations * relations * NS_PER_LIST_ENTRY <= stock
}
