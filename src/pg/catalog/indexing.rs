//! The catalogs that lazy_drop reads, and their indexes. pgrx has bindings for only some of them, and
//! the OIDs never change.

use pgrx::pg_sys::Oid;

use crate::pg::access::genam::CatalogIndex;

pub const PG_ATTRDEF: Oid = Oid::from_u32(2604);
pub const PG_ATTRIBUTE: Oid = Oid::from_u32(1249);
pub const PG_CLASS: Oid = Oid::from_u32(1259);
pub const PG_CONSTRAINT: Oid = Oid::from_u32(2606);
pub const PG_DEPEND: Oid = Oid::from_u32(2608);
pub const PG_ENUM: Oid = Oid::from_u32(3501);
pub const PG_INDEX: Oid = Oid::from_u32(2610);
pub const PG_INHERITS: Oid = Oid::from_u32(2611);
pub const PG_NAMESPACE: Oid = Oid::from_u32(2615);
pub const PG_PARTITIONED_TABLE: Oid = Oid::from_u32(3350);
pub const PG_POLICY: Oid = Oid::from_u32(3256);
pub const PG_RANGE: Oid = Oid::from_u32(3541);
pub const PG_REWRITE: Oid = Oid::from_u32(2618);
pub const PG_STATISTIC_EXT: Oid = Oid::from_u32(3381);
pub const PG_TRIGGER: Oid = Oid::from_u32(2620);
pub const PG_TYPE: Oid = Oid::from_u32(1247);

const fn index<const KEYS: usize>(
    catalog: Oid,
    index: u32,
    columns: [i16; KEYS],
) -> CatalogIndex<KEYS> {
    CatalogIndex { catalog, index, columns }
}

pub const ATTRDEF_BY_OID: CatalogIndex<1> = index(PG_ATTRDEF, 2657, [1]);
pub const ATTRIBUTE_BY_TABLE: CatalogIndex<1> = index(PG_ATTRIBUTE, 2659, [1]);
pub const CLASS_BY_OID: CatalogIndex<1> = index(PG_CLASS, 2662, [1]);
pub const CLASS_BY_STORAGE: CatalogIndex<2> = index(PG_CLASS, 3455, [9, 8]);
pub const CONSTRAINT_BY_OID: CatalogIndex<1> = index(PG_CONSTRAINT, 2667, [1]);
pub const DEPEND_BY_DEPENDENT: CatalogIndex<2> = index(PG_DEPEND, 2673, [1, 2]);
pub const DEPEND_BY_REFERENCED: CatalogIndex<2> = index(PG_DEPEND, 2674, [4, 5]);
pub const ENUM_BY_TYPE: CatalogIndex<1> = index(PG_ENUM, 3503, [2]);
pub const INDEX_BY_OID: CatalogIndex<1> = index(PG_INDEX, 2679, [1]);
pub const INDEX_BY_TABLE: CatalogIndex<1> = index(PG_INDEX, 2678, [2]);
pub const INHERITS_BY_CHILD: CatalogIndex<1> = index(PG_INHERITS, 2680, [1]);
pub const INHERITS_BY_PARENT: CatalogIndex<1> = index(PG_INHERITS, 2187, [2]);
pub const NAMESPACE_BY_OID: CatalogIndex<1> = index(PG_NAMESPACE, 2685, [1]);
pub const PARTITIONED_BY_TABLE: CatalogIndex<1> = index(PG_PARTITIONED_TABLE, 3351, [1]);
pub const POLICY_BY_OID: CatalogIndex<1> = index(PG_POLICY, 3257, [1]);
pub const RANGE_BY_MULTIRANGE: CatalogIndex<1> = index(PG_RANGE, 2228, [3]);
pub const RANGE_BY_TYPE: CatalogIndex<1> = index(PG_RANGE, 3542, [1]);
pub const REWRITE_BY_OID: CatalogIndex<1> = index(PG_REWRITE, 2692, [1]);
pub const STATISTIC_EXT_BY_OID: CatalogIndex<1> = index(PG_STATISTIC_EXT, 3380, [1]);
pub const TRIGGER_BY_OID: CatalogIndex<1> = index(PG_TRIGGER, 2702, [1]);
pub const TRIGGER_BY_TABLE: CatalogIndex<1> = index(PG_TRIGGER, 2701, [2]);
pub const TYPE_BY_OID: CatalogIndex<1> = index(PG_TYPE, 2703, [1]);
