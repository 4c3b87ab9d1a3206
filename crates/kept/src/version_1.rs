//! The columns of format 1, which lazy_drop 0.2.0 wrote into the line of the description itself. It
//! has a fingerprint for each column, which is enough to tell that a type has changed, but not that it
//! has been made again.

use serde::Deserialize;

use crate::data_type::Label;
use crate::line;
use crate::name::Name;
use crate::tuple::Layout;

#[derive(Debug, Deserialize)]
pub(crate) struct Columns {
    #[serde(deserialize_with = "line::list")]
    pub columns: Vec<Column>,
}

#[derive(Debug, Deserialize)]
pub struct Column {
    pub name: Name,
    pub layout: Layout,
    /// None for a dropped or virtual column, which is only stepped over.
    pub data_type: Option<ColumnType>,
    pub missing: Option<MissingValue>,
}

/// The value in rows that are older than the column, as it would lie in a row.
#[derive(Debug, Deserialize)]
pub struct MissingValue(#[serde(deserialize_with = "line::list")] pub Vec<u8>);

/// A column's type, or the base type of its domain.
#[derive(Debug, Deserialize)]
pub struct ColumnType {
    pub oid: u32,
    pub name: Name,
    pub modifier: i32,
    pub collation: u32,
    pub is_enum: bool,
    pub fingerprint: Fingerprint,
}

/// What the meaning of a stored value depends on, in a type and in all that it contains.
#[derive(Debug, Default, Deserialize)]
pub struct Fingerprint {
    #[serde(deserialize_with = "line::list")]
    pub structure: Vec<u32>,
    /// The values of its enums, sorted by OID.
    #[serde(deserialize_with = "line::list")]
    pub labels: Vec<Label>,
}
