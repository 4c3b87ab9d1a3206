//! What the stored values of a type depend on. Core reads a composite or an array by the catalogs as
//! they are now, and can crash on one that was written under others.

use kept::description::{Fingerprint, Name};
use pgrx::pg_sys::{self, FormData_pg_type, Oid};
use rustc_hash::FxHashSet;

use super::catalog_rows;
use crate::pg::catalog::as_of::CatalogAsOf;

/// The type under all of its domains, and the modifier that they give it. None if one is gone.
pub fn base_type(catalog: CatalogAsOf, oid: Oid, modifier: i32) -> Option<(FormData_pg_type, i32)> {
    let row = catalog.data_type(oid)?;
    match row.typtype as u8 {
        pg_sys::TYPTYPE_DOMAIN => base_type(catalog, row.typbasetype, row.typtypmod.max(modifier)),
        _ => Some((row, modifier)),
    }
}

/// With `lock`, nothing that it covers can change until the transaction ends. None if a part is gone.
pub fn of(catalog: CatalogAsOf, root: Oid, lock: bool) -> Option<Fingerprint> {
    let (mut print, mut seen, mut pending) =
        (Fingerprint::default(), FxHashSet::default(), vec![root]);
    while let Some(oid) = pending.pop() {
        print.structure.push(oid.to_u32());
        if !seen.insert(oid) {
            continue;
        }
        if lock {
            catalog_rows::lock_type(oid);
        }
        let row = catalog.data_type(oid)?;
        let traits =
            [row.typtype.into(), row.typlen.into(), row.typbyval.into(), row.typalign.into()];
        print.structure.extend(traits.map(|value: i32| value as u32));
        print.structure.push(row.typinput.to_u32());
        pending.extend(Some(row.typelem).filter(|&element| element != Oid::INVALID));
        match row.typtype as u8 {
            pg_sys::TYPTYPE_DOMAIN => {
                let mut constraints = catalog.domain_constraints(oid);
                constraints.sort_by_key(|constraint| constraint.to_u32());
                print.structure.extend([row.typnotnull.into(), constraints.len() as u32]);
                print.structure.extend(constraints.iter().map(|constraint| constraint.to_u32()));
                pending.push(row.typbasetype);
            }
            pg_sys::TYPTYPE_ENUM => {
                let labels = catalog.enum_labels(oid).into_iter();
                print
                    .labels
                    .extend(labels.map(|(oid, name)| (oid.to_u32(), Name::new(name.bytes()))));
            }
            pg_sys::TYPTYPE_RANGE => pending.push(catalog.subtype_of_range(oid)?),
            pg_sys::TYPTYPE_MULTIRANGE => pending.push(catalog.range_of_multirange(oid)?),
            pg_sys::TYPTYPE_COMPOSITE => {
                if lock {
                    catalog_rows::lock_attributes(row.typrelid);
                }
                let attributes = catalog.attributes(row.typrelid);
                print.structure.push(attributes.len() as u32);
                for attribute in attributes.iter().map(|attribute| &attribute.row) {
                    let traits = [
                        attribute.attisdropped.into(),
                        attribute.attlen.into(),
                        attribute.atttypmod,
                    ];
                    print.structure.extend(traits.map(|value: i32| value as u32));
                    pending.extend((!attribute.attisdropped).then_some(attribute.atttypid));
                }
            }
            _ => {}
        }
    }
    print.labels.sort_by_key(|&(oid, _)| oid);
    Some(print)
}
