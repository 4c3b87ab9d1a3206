//! Why the worker goes faster than its settings say, paused or not.

use crate::grave::Grave;
use crate::requests::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnpacedReason {
    Shutdown,
    Disabled,
    LowDisk { device: u64 },
    Checkpoint,
    Request(Scope),
    MaxDelay,
    PageWrites,
}

impl UnpacedReason {
    /// As `unpaced_because` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shutdown => "shutdown",
            Self::Disabled => "disabled",
            Self::LowDisk { .. } => "low disk",
            Self::Checkpoint => "checkpoint",
            Self::Request(Scope::BornBy(_)) => "drain",
            Self::Request(_) => "gate",
            Self::MaxDelay => "max_delay",
            Self::PageWrites => "full_page_writes",
        }
    }

    /// Whether it also calls for a reaped grave's disk space at once.
    pub(crate) fn wants_freed(self, grave: &Grave) -> bool {
        match self {
            Self::Disabled => true,
            Self::LowDisk { device } => grave.device == device,
            Self::Request(scope) => scope.waits_for(grave),
            Self::Shutdown | Self::Checkpoint | Self::MaxDelay | Self::PageWrites => false,
        }
    }
}
