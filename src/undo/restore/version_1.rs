//! The types of a table in format 1. It has only a fingerprint of each, so a column comes back if its
//! type still gives that fingerprint, or as text if it was an enum.

use kept::data_type::has_all;
use kept::version_1::{ColumnType, Fingerprint};
use memory::{OutOfMemory, TryPush};
use pgrx::pg_sys::{self, Oid};
use rustc_hash::FxHashSet;

use super::look_up;
use super::types::{CHANGED, GONE, Problem, Target};
use crate::pg::Lsn;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::undo::describe::catalog::{self, WithVersions};

/// `sealed_at` is a position in WAL from shortly after the drop.
pub fn target(stored: &ColumnType, sealed_at: Lsn) -> Result<Result<Target, Problem>, OutOfMemory> {
    let oid = Oid::from(stored.oid);
    let mut now = Walk::default();
    let is_whole = now.run(oid)?;
    if catalog::data_type(CatalogAsOf::now(), oid).is_none() {
        let labels = &stored.fingerprint.labels;
        return if stored.is_enum { Target::text_for(labels).map(Ok) } else { Ok(Err(GONE)) };
    }
    // The format lacks the versions of attributes. But each is the position in WAL of its change.
    let is_unchanged = is_whole
        && now.newest_version < sealed_at
        && now.print.structure == stored.fingerprint.structure
        && has_all(&now.print.labels, &stored.fingerprint.labels);
    let target = Target { oid, modifier: stored.modifier, conversion: None };
    Ok(if is_unchanged { Ok(target) } else { Err(CHANGED) })
}

/// Makes a fingerprint exactly as 0.2.0 did, and locks all that it covers.
#[derive(Default)]
struct Walk {
    print: Fingerprint,
    newest_version: u64,
    pending: Vec<Oid>,
}

impl Walk {
    /// False if a part is gone.
    fn run(&mut self, root: Oid) -> Result<bool, OutOfMemory> {
        let mut seen = FxHashSet::default();
        self.pending.try_push(root)?;
        while let Some(oid) = self.pending.pop() {
            self.note(&[oid.to_u32()])?;
            memory::try_reserve(|| seen.try_reserve(1))?;
            if seen.insert(oid) && !self.visit(oid)? {
                return Ok(false);
            }
        }
        self.print.labels.sort_unstable_by_key(|label| label.oid);
        Ok(true)
    }

    fn visit(&mut self, oid: Oid) -> Result<bool, OutOfMemory> {
        look_up::lock_type(oid);
        let now = CatalogAsOf::now();
        let Some(row) = catalog::data_type(now, oid) else { return Ok(false) };
        self.note(&[row.typtype as u32, row.typlen as u32, row.typbyval.into()])?;
        self.note(&[row.typalign as u32, row.typinput.to_u32()])?;
        if row.typelem != Oid::INVALID {
            self.pending.try_push(row.typelem)?;
        }
        match row.typtype as u8 {
            pg_sys::TYPTYPE_DOMAIN => {
                let constraints = catalog::domain_constraints(now, oid)?;
                self.note(&[row.typnotnull.into(), constraints.len() as u32])?;
                self.note(&constraints)?;
                self.pending.try_push(row.typbasetype)?;
            }
            pg_sys::TYPTYPE_ENUM => {
                let labels = catalog::enum_labels(now, oid)?;
                self.print.labels.try_extend(labels)?;
            }
            pg_sys::TYPTYPE_RANGE => {
                self.pending.try_push(catalog::subtype_of_range(now, oid).unwrap_or_default())?
            }
            pg_sys::TYPTYPE_MULTIRANGE => {
                self.pending.try_push(catalog::range_of_multirange(now, oid).unwrap_or_default())?
            }
            pg_sys::TYPTYPE_COMPOSITE => self.visit_attributes(row.typrelid)?,
            _ => {}
        }
        Ok(true)
    }

    fn visit_attributes(&mut self, relation: Oid) -> Result<(), OutOfMemory> {
        let attributes = catalog::attributes(CatalogAsOf::now(), relation, WithVersions::Yes)?;
        self.note(&[attributes.len() as u32])?;
        for catalog::Attribute { row, version, .. } in attributes {
            self.note(&[row.attisdropped.into(), row.attlen as u32, row.atttypmod as u32])?;
            self.newest_version = self.newest_version.max(version);
            if !row.attisdropped {
                self.pending.try_push(row.atttypid)?;
            }
        }
        Ok(())
    }

    fn note(&mut self, numbers: &[u32]) -> Result<(), OutOfMemory> {
        self.print.structure.try_extend(numbers.iter().copied())
    }
}
