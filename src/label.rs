//! What a grave was. It serves the views and the log, and nothing depends on it.

use crate::pg::catalog::QualifiedName;
use crate::pg::utility::Command;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Unknown,
    Statement(Command),
    Replay,
}

impl Cause {
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Unknown => None,
            Self::Statement(command) => Some(command.name()),
            Self::Replay => Some("replay"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Label {
    pub cause: Cause,
    pub name: Option<QualifiedName>,
}

impl Label {
    pub const NONE: Self = Self { cause: Cause::Unknown, name: None };
}
