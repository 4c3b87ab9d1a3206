//! What the stored values of a type depend on. Core reads a composite or an array by the catalogs as
//! they are now, and can crash on one that was written under others.
//!
//! The names of these fields are the format on disk.

use serde::{Deserialize, Serialize};

use crate::line;
use crate::name::Name;
use crate::tuple::Layout;

/// Who made an object, and under which name. One that was made again has all three in common with
/// the old one. A name alone proves nothing, since anyone who may create objects can take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub schema: Name,
    pub name: Name,
    pub owner: u32,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct DataType {
    pub oid: u32,
    /// The command of the dropping transaction whose catalogs this shows. A column that was dropped
    /// before its table has its types as they were then.
    pub command: u32,
    pub identity: Identity,
    pub layout: Layout,
    pub by_value: bool,
    /// The OID of its input function.
    pub input: u32,
    pub kind: Kind,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a `Box` would abort when memory runs out")]
pub enum Kind {
    /// Also a pseudo-type. Its values are opaque.
    Base {
        /// None for a built-in type.
        implementation: Option<Implementation>,
    },
    Array {
        element: u32,
    },
    Domain {
        base: u32,
        modifier: i32,
        not_null: bool,
        /// Their OIDs, sorted.
        #[serde(deserialize_with = "line::list")]
        constraints: Vec<u32>,
    },
    Enum {
        /// Sorted by OID.
        #[serde(deserialize_with = "line::list")]
        labels: Vec<Label>,
    },
    Range {
        subtype: u32,
    },
    Multirange {
        range: u32,
    },
    Composite {
        #[serde(deserialize_with = "line::list")]
        attributes: Vec<Attribute>,
    },
}

/// The code that gives the values of a base type their meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Implementation {
    pub extension: Option<Name>,
    /// `proname`, and the beginnings of `probin` and `prosrc`, of the input function.
    pub function: Name,
    pub library: Name,
    pub symbol: Name,
}

/// A value of an enum. On disk it is a pair, since an enum can have thousands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u32, Name)", into = "(u32, Name)")]
pub struct Label {
    pub oid: u32,
    pub name: Name,
}

impl From<(u32, Name)> for Label {
    fn from((oid, name): (u32, Name)) -> Self {
        Self { oid, name }
    }
}

impl From<Label> for (u32, Name) {
    fn from(label: Label) -> Self {
        (label.oid, label.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    /// None if it is dropped.
    pub data_type: Option<u32>,
    pub length: i16,
    pub modifier: i32,
    /// `pg_attver`, or 0 where core keeps none. Core refuses to read a composite value that was
    /// formed under another version, even if the attribute has since got its old type back.
    pub version: u64,
}

impl DataType {
    /// The OIDs of the types that its values hold directly.
    pub fn parts(&self) -> impl Iterator<Item = u32> {
        let (single, attributes) = match &self.kind {
            Kind::Base { .. } | Kind::Enum { .. } => (None, &[][..]),
            Kind::Array { element: part }
            | Kind::Domain { base: part, .. }
            | Kind::Range { subtype: part }
            | Kind::Multirange { range: part } => (Some(*part), &[][..]),
            Kind::Composite { attributes } => (None, &attributes[..]),
        };
        single.into_iter().chain(attributes.iter().filter_map(|attribute| attribute.data_type))
    }

    /// Whether the type with the same OID still reads the stored values, if its parts do. It may have
    /// been renamed or given away, and an enum may have gained labels.
    pub fn is_read_by(&self, now: &Self) -> bool {
        let is_same_kind = match (&self.kind, &now.kind) {
            (Kind::Base { .. }, Kind::Base { .. }) => true,
            (Kind::Enum { labels }, Kind::Enum { labels: now }) => has_all(now, labels),
            (then, now) => then == now,
        };
        is_same_kind && self.input == now.input && self.is_stored_like(now)
    }

    pub fn is_stored_like(&self, other: &Self) -> bool {
        self.layout == other.layout && self.by_value == other.by_value
    }
}

/// Whether `labels` has the OID of each of `wanted`.
pub fn has_all(labels: &[Label], wanted: &[Label]) -> bool {
    wanted.iter().all(|one| labels.binary_search_by_key(&one.oid, |label| label.oid).is_ok())
}
