//! How objects hang together, read from the catalogs without a lock on any of them.

use std::ffi::CStr;

use pgrx::pg_sys::{self, DependencyType, Oid};

use crate::locks::fallible;
use crate::pg::access::genam::{CatalogIndex, Row};
use crate::pg::catalog::indexing::{
    ATTRDEF_BY_OID, CONSTRAINT_BY_OID, DEPEND_BY_DEPENDENT, DEPEND_BY_REFERENCED, INDEX_BY_TABLE,
    PG_TRIGGER, POLICY_BY_OID, REWRITE_BY_OID, STATISTIC_EXT_BY_OID, TRIGGER_BY_OID,
    TRIGGER_BY_TABLE,
};
use crate::pg::storage::lmgr::{LockMode, Object};
use crate::pg::utils::list::cells;

/// The catalogs of what lives on a table, the column that names it, and the lock that is taken on
/// it by `RemoveConstraintById`, `RemoveTriggerById`, `RemoveRewriteRuleById`, `RemovePolicyById`,
/// `RemoveAttrDefaultById` and `RemoveStatisticsById`.
const ON_A_TABLE: [(CatalogIndex<1>, &CStr, LockMode); 6] = [
    (CONSTRAINT_BY_OID, c"conrelid", LockMode::AccessExclusive),
    (TRIGGER_BY_OID, c"tgrelid", LockMode::AccessExclusive),
    (REWRITE_BY_OID, c"ev_class", LockMode::AccessExclusive),
    (POLICY_BY_OID, c"polrelid", LockMode::AccessExclusive),
    (ATTRDEF_BY_OID, c"adrelid", LockMode::AccessExclusive),
    (STATISTIC_EXT_BY_OID, c"stxrelid", LockMode::ShareUpdateExclusive),
];

/// An object, or one column of a relation. Laid out as core's `ObjectAddress`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    catalog: Oid,
    id: Oid,
    column: i32,
}

impl From<Object> for Address {
    fn from(Object { catalog, id }: Object) -> Self {
        Self { catalog, id, column: 0 }
    }
}

/// A row of pg_depend, laid out as `FormData_pg_depend`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dependency {
    pub dependent: Address,
    referenced: Address,
    kind: u8,
}

impl Dependency {
    fn read(row: &Row) -> Self {
        // SAFETY: the row is pg_depend's, whose columns are all fixed and never null. The padding
        // after the last is not read.
        unsafe {
            let Self { dependent, referenced, kind } = *pg_sys::heap_tuple_get_struct(row.tuple);
            Self { dependent, referenced, kind }
        }
    }

    /// Whether dropping the dependent with what it depends on takes CASCADE.
    pub fn needs_cascade(self) -> bool {
        u32::from(self.kind) == DependencyType::DEPENDENCY_NORMAL
    }

    /// Whether the dependent is a part of the other, and cannot be dropped without it.
    pub fn is_ownership(self) -> bool {
        match u32::from(self.kind) {
            DependencyType::DEPENDENCY_INTERNAL => true,
            // SAFETY: reads process-local variables. An extension's script may drop its members.
            DependencyType::DEPENDENCY_EXTENSION => unsafe {
                !(pg_sys::creating_extension
                    && self.referenced.id == { pg_sys::CurrentExtensionObject })
            },
            _ => false,
        }
    }
}

impl Address {
    pub fn column(table: Oid, number: i16) -> Self {
        Self { column: number.into(), ..Object::relation(table).into() }
    }

    pub fn object(self) -> Object {
        Object { catalog: self.catalog, id: self.id }
    }

    pub fn is_column(self) -> bool {
        self.column != 0
    }

    pub fn is_pinned(self) -> bool {
        // SAFETY: only compares the numbers.
        unsafe { pg_sys::IsPinnedObject(self.catalog, self.id) }
    }

    fn includes(self, other: Self) -> bool {
        self == other || !self.is_column() && self.object() == other.object()
    }

    /// What goes when this goes: the second scan of `findDependentObjects`.
    pub fn dependents(self) -> Vec<Dependency> {
        DEPEND_BY_REFERENCED.scan([self.catalog, self.id], |row| {
            Some(Dependency::read(row))
                .filter(|row| self.includes(row.referenced) && !self.includes(row.dependent))
        })
    }

    /// What this is a part of: the first scan of `findDependentObjects`.
    pub fn owners(self) -> Vec<Self> {
        DEPEND_BY_DEPENDENT.scan([self.catalog, self.id], |row| {
            Some(Dependency::read(row))
                .filter(|row| self.includes(row.dependent) && !self.includes(row.referenced))
                .filter(|row| row.is_ownership())
                .map(|row| row.referenced)
        })
    }
}

/// The table of a constraint, trigger, rule, policy, default or statistics object, and the lock
/// that its removal takes there.
pub fn table_under(object: Object) -> Option<(Oid, LockMode)> {
    let (index, column, mode) =
        ON_A_TABLE.iter().find(|(index, ..)| index.catalog == object.catalog)?;
    index.scan([object.id], |row| row.oid(column)).pop().map(|table| (table, *mode))
}

/// The indexes of `RelationGetIndexList`.
pub fn indexes_of(table: Oid) -> Vec<Oid> {
    INDEX_BY_TABLE.scan([table], |row| row.oid(c"indexrelid").filter(|_| row.flag(c"indislive")))
}

pub fn owned_sequences(table: Oid) -> Vec<Oid> {
    // SAFETY: the caller is in a transaction, and the list of OIDs is copied at once.
    unsafe {
        fallible::collect(cells(pg_sys::getOwnedSequences(table)).iter().map(|cell| cell.oid_value))
    }
}

/// The triggers that `DropClonedTriggersFromPartition` drops.
pub fn cloned_triggers(partition: Oid) -> Vec<Object> {
    TRIGGER_BY_TABLE.scan([partition], |row| {
        let is_clone = row.oid(c"tgparentid").is_some() && row.oid(c"tgconstrrelid").is_none();
        row.oid(c"oid").filter(|_| is_clone).map(|id| Object { catalog: PG_TRIGGER, id })
    })
}
