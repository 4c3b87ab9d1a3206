//! How objects hang together, read from the catalogs without a lock on any of them.
//!
//! Core's own functions for this, such as `find_all_inheritors` and `get_partition_parent`, raise
//! an error if a relation vanishes meanwhile. Here it is just left out.

use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, Datum, DependencyType, Oid};

use super::catalog::Class;
use super::list::cells;
use super::lmgr::{Mode, Object};

const DEPEND: u32 = 2608;
const CONSTRAINT: u32 = 2606;
const TRIGGER: u32 = 2620;
const INDEX: u32 = 2610;
const INHERITS: u32 = 2611;

/// A catalog, one of its indexes, and the numbers of that index's first columns, which are OIDs.
struct Index<const KEYS: usize>(u32, u32, [i16; KEYS]);

const DEPEND_BY_DEPENDENT: Index<2> = Index(DEPEND, 2673, [1, 2]);
const DEPEND_BY_REFERENCED: Index<2> = Index(DEPEND, 2674, [4, 5]);
const INHERITS_BY_CHILD: Index<1> = Index(INHERITS, 2680, [1]);
const INHERITS_BY_PARENT: Index<1> = Index(INHERITS, 2187, [2]);
const INDEX_BY_TABLE: Index<1> = Index(INDEX, 2678, [2]);
const TRIGGER_BY_TABLE: Index<1> = Index(TRIGGER, 2701, [2]);
const CONSTRAINT_BY_OID: Index<1> = Index(CONSTRAINT, 2667, [1]);
const PARTITIONED_BY_TABLE: Index<1> = Index(3350, 3351, [1]);

/// The catalogs of what lives on a table, the column that names it, and the lock that is taken on
/// it by `RemoveConstraintById`, `RemoveTriggerById`, `RemoveRewriteRuleById`, `RemovePolicyById`,
/// `RemoveAttrDefaultById` and `RemoveStatisticsById`.
const ON_A_TABLE: [(Index<1>, &CStr, Mode); 6] = [
    (CONSTRAINT_BY_OID, c"conrelid", Mode::AccessExclusive),
    (Index(TRIGGER, 2702, [1]), c"tgrelid", Mode::AccessExclusive),
    (Index(2618, 2692, [1]), c"ev_class", Mode::AccessExclusive),
    (Index(3256, 3257, [1]), c"polrelid", Mode::AccessExclusive),
    (Index(2604, 2657, [1]), c"adrelid", Mode::AccessExclusive),
    (Index(3381, 3380, [1]), c"stxrelid", Mode::ShareUpdateExclusive),
];

/// A row, while its scan stands on it.
struct Row(pg_sys::HeapTuple, pg_sys::TupleDesc);

impl Row {
    fn get(&self, column: &CStr) -> Datum {
        let mut is_null = false;
        // SAFETY: the row has this descriptor. Neither function needs a connection to SPI.
        unsafe {
            let number = pg_sys::SPI_fnumber(self.1, column.as_ptr());
            pg_sys::SPI_getbinval(self.0, self.1, number, &mut is_null)
        }
    }

    /// None for the invalid OID.
    fn oid(&self, column: &CStr) -> Option<Oid> {
        Some(Oid::from(self.get(column).value() as u32)).filter(|&oid| oid != Oid::INVALID)
    }

    fn flag(&self, column: &CStr) -> bool {
        self.get(column).value() != 0
    }
}

impl<const KEYS: usize> Index<KEYS> {
    fn scan<T>(&self, values: [Oid; KEYS], mut read: impl FnMut(Row) -> Option<T>) -> Vec<T> {
        let Self(catalog, index, columns) = *self;
        let mut keys = [pg_sys::ScanKeyData::default(); KEYS];
        let mut found = Vec::new();
        // SAFETY: the usual scan of a catalog, in a transaction, whose abort would end it too.
        unsafe {
            for ((key, column), value) in keys.iter_mut().zip(columns).zip(values) {
                let equal = pg_sys::BTEqualStrategyNumber as _;
                pg_sys::ScanKeyInit(key, column, equal, pg_sys::F_OIDEQ.into(), value.into());
            }
            let table = pg_sys::table_open(catalog.into(), pg_sys::AccessShareLock as _);
            let (latest, keys) = (std::ptr::null_mut(), keys.as_mut_ptr());
            let scan =
                pg_sys::systable_beginscan(table, index.into(), true, latest, KEYS as c_int, keys);
            while let Some(tuple) = pg_sys::systable_getnext(scan).as_mut() {
                found.extend(read(Row(tuple, (*table).rd_att)));
            }
            pg_sys::systable_endscan(scan);
            pg_sys::table_close(table, pg_sys::AccessShareLock as _);
        }
        found
    }
}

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
    fn read(row: Row) -> Self {
        // SAFETY: the row is pg_depend's, whose columns are all fixed and never null. The padding
        // after the last is not read.
        unsafe {
            let fields = pg_sys::heap_tuple_get_struct::<Self>(row.0);
            Self {
                dependent: (*fields).dependent,
                referenced: (*fields).referenced,
                kind: (*fields).kind,
            }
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
pub fn table_under(object: Object) -> Option<(Oid, Mode)> {
    let (index, column, mode) =
        ON_A_TABLE.iter().find(|(index, ..)| index.0 == object.catalog.to_u32())?;
    index.scan([object.id], |row| row.oid(column)).pop().map(|table| (table, *mode))
}

/// None if the relation is no index.
pub fn table_of_index(index: &Class) -> Option<Oid> {
    let is_index =
        [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&index.kind());
    // SAFETY: the caller is in a transaction.
    let table = is_index.then(|| unsafe { pg_sys::IndexGetRelation(index.0.oid, true) });
    table.filter(|&oid| oid != Oid::INVALID)
}

/// The indexes of `RelationGetIndexList`.
pub fn indexes_of(table: Oid) -> Vec<Oid> {
    INDEX_BY_TABLE.scan([table], |row| row.oid(c"indexrelid").filter(|_| row.flag(c"indislive")))
}

pub fn owned_sequences(table: Oid) -> Vec<Oid> {
    // SAFETY: the caller is in a transaction, and the list of OIDs is copied at once.
    unsafe { cells(pg_sys::getOwnedSequences(table)).iter().map(|cell| cell.oid_value).collect() }
}

/// The table or index of which this is a partition.
pub fn partition_parent(relation: &Class) -> Option<Oid> {
    let parents = || INHERITS_BY_CHILD.scan([relation.0.oid], |row| row.oid(c"inhparent"));
    relation.0.relispartition.then(parents)?.pop()
}

pub fn default_partition(parent: Oid) -> Option<Oid> {
    PARTITIONED_BY_TABLE.scan([parent], |row| row.oid(c"partdefid")).pop()
}

/// A table and all its descendants, in the order of `find_all_inheritors`.
pub fn with_inheritors(table: Oid) -> Vec<Oid> {
    let mut tables = vec![table];
    let mut seen = rustc_hash::FxHashSet::default();
    let mut next = 0;
    while let Some(&parent) = tables.get(next) {
        next += 1;
        if Class::find(parent).is_some_and(|class| class.0.relhassubclass) {
            let mut children = INHERITS_BY_PARENT.scan([parent], |row| {
                row.oid(c"inhrelid").filter(|_| !row.flag(c"inhdetachpending"))
            });
            children.sort_by_key(|child| child.to_u32());
            tables.extend(children.into_iter().filter(|&child| seen.insert(child)));
        }
    }
    tables
}

/// The triggers that `DropClonedTriggersFromPartition` drops.
pub fn cloned_triggers(partition: Oid) -> Vec<Object> {
    TRIGGER_BY_TABLE.scan([partition], |row| {
        let is_clone = row.oid(c"tgparentid").is_some() && row.oid(c"tgconstrrelid").is_none();
        row.oid(c"oid").filter(|_| is_clone).map(|id| Object { catalog: TRIGGER.into(), id })
    })
}

pub struct ForeignKey {
    pub constraint: Object,
    /// The foreign key of a partitioned table, at either end, from which this one was made.
    pub parent: Option<Oid>,
    pub from: Oid,
    pub to: Oid,
    /// The unique index of `to`.
    pub index: Oid,
}

/// The foreign keys from and to a table. pg_constraint has no index for the second kind, but each
/// depends on the columns at both its ends.
pub fn foreign_keys(table: Oid) -> Vec<ForeignKey> {
    let mut constraints: Vec<_> = (Address::from(Object::relation(table)).dependents().iter())
        .map(|row| row.dependent.object())
        .filter(|object| object.catalog.to_u32() == CONSTRAINT)
        .collect();
    constraints.sort_by_key(|constraint| constraint.id.to_u32());
    constraints.dedup();
    let read = |constraint: Object| {
        CONSTRAINT_BY_OID.scan([constraint.id], |row| {
            Some(ForeignKey {
                constraint,
                parent: row.oid(c"conparentid"),
                from: row.oid(c"conrelid")?,
                to: row.oid(c"confrelid")?,
                index: row.oid(c"conindid")?,
            })
        })
    };
    constraints.into_iter().flat_map(read).collect()
}
