//! The catalogs as they were before this transaction's latest commands changed them.

use memory::TryPush;
use pgrx::pg_sys::{self, CommandId, Oid};

use super::indexing::{CLASS_BY_OID, CLASS_BY_STORAGE, INDEX_BY_OID, INDEX_BY_TABLE};
use super::pg_class::Class;
use crate::pg::Locator;
use crate::pg::access::genam::{CatalogIndex, Row};
use crate::pg::utils::mcxt::OrRaise;

/// A point in the current transaction.
#[derive(Clone, Copy)]
pub struct CatalogAsOf(CommandId);

impl CatalogAsOf {
    pub fn now() -> Self {
        // SAFETY: reads a process-local variable.
        Self(unsafe { pg_sys::GetCurrentCommandId(false) })
    }

    /// Also sees what the running command has written.
    pub fn next() -> Self {
        Self(Self::now().0 + 1)
    }

    /// Sees nothing that this transaction has done.
    pub const START: Self = Self(0);

    /// Sees what the commands before this one have written.
    pub fn before(command: CommandId) -> Self {
        Self(command)
    }

    /// The first command whose changes it does not see.
    pub fn command(self) -> CommandId {
        self.0
    }

    pub fn scan<T, const KEYS: usize>(
        self,
        index: CatalogIndex<KEYS>,
        values: [Oid; KEYS],
        read: impl FnMut(&Row) -> Option<T>,
    ) -> Vec<T> {
        index.scan_as_of(Some(self.0), values, read)
    }

    pub fn class(self, relation: Oid) -> Option<Class> {
        // SAFETY: it is a row of pg_class.
        self.scan(CLASS_BY_OID, [relation], |row| Some(Class(unsafe { row.form() }))).pop()
    }

    /// The relation that had this storage, in this database.
    pub fn owner_of(self, locator: Locator) -> Option<Class> {
        // SAFETY: fixed when the backend connects.
        let is_default = locator.tablespace == unsafe { pg_sys::MyDatabaseTableSpace }.to_u32();
        let tablespace = if is_default { 0 } else { locator.tablespace };
        let values = [tablespace.into(), locator.number.into()];
        // SAFETY: it is a row of pg_class.
        let found = self.scan(CLASS_BY_STORAGE, values, |row| Some(Class(unsafe { row.form() })));
        found.into_iter().find(|class| class.locator() == Some(locator))
    }

    pub fn table_of_index(self, index: Oid) -> Option<Oid> {
        self.scan(INDEX_BY_OID, [index], |row| row.oid(c"indrelid")).pop()
    }

    /// A table, its indexes, its TOAST table and that one's index. Other transactions' changes show
    /// whenever they were committed.
    pub fn table_with_dependents(self, table: Oid) -> Vec<Class> {
        let Some(class) = self.class(table) else { return Vec::new() };
        let (has_indexes, toast) = (class.may_have_indexes(), class.toast_table());
        let mut all = vec![class];
        if has_indexes {
            all.try_extend(
                self.scan(INDEX_BY_TABLE, [table], |row| self.class(row.oid(c"indexrelid")?)),
            )
            .or_raise();
        }
        if let Some(toast) = toast {
            all.try_extend(self.table_with_dependents(toast)).or_raise();
        }
        all
    }
}
