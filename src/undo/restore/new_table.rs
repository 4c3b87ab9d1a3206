//! Making and filling a table as CREATE TABLE AS does, with its checks of the user's rights.

use std::ffi::{CString, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, DestReceiver, Oid};

use super::bytes;
use super::plan::PlannedColumn;
use super::rows::Sink;
use crate::pg::BLOCK;
use crate::pg::catalog::pg_class::Class;

unsafe extern "C-unwind" {
    fn CreateIntoRelDestReceiver(into: *mut pg_sys::IntoClause) -> *mut DestReceiver;
}

/// After an error, the abort removes it.
pub struct NewTable {
    oid: Oid,
    receiver: *mut DestReceiver,
    slot: *mut pg_sys::TupleTableSlot,
    by_value: Vec<bool>,
    values: Vec<Datum>,
    nulls: Vec<bool>,
    bytes_read: u64,
    rows: u64,
}

impl NewTable {
    /// `name` is written as in SQL, with or without a schema.
    ///
    /// The table is its owner's alone, whatever ALTER DEFAULT PRIVILEGES has granted. That holds from the
    /// first row on, since a domain's constraints may run another role's code during the copy.
    pub fn create(name: &[u8], columns: &[PlannedColumn], row_security: bool) -> Self {
        // SAFETY: the calls of `ExecCreateTableAs`, on nodes in the memory of the calling query.
        // `intorel_startup` writes the chosen schema into no field, so the name is resolved here.
        unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(columns.len() as c_int);
            for (number, PlannedColumn { new: column, .. }) in (1..).zip(columns) {
                let name = CString::new(column.name.bytes()).expect("a name holds no zero");
                pg_sys::TupleDescInitEntry(
                    descriptor,
                    number,
                    name.as_ptr(),
                    column.data_type,
                    column.modifier,
                    0,
                );
                pg_sys::TupleDescInitEntryCollation(descriptor, number, column.collation);
            }
            let name = pg_sys::cstring_to_text_with_len(name.as_ptr().cast(), name.len() as c_int);
            let table = pg_sys::makeRangeVarFromNameList(pg_sys::textToQualifiedNameList(name));
            let schema = pg_sys::RangeVarGetAndCheckCreationNamespace(
                table,
                pg_sys::NoLock as c_int,
                null_mut(),
            );
            (*table).schemaname = pg_sys::get_namespace_name(schema);

            let into =
                pg_sys::palloc0(size_of::<pg_sys::IntoClause>()).cast::<pg_sys::IntoClause>();
            ((*into).type_, (*into).rel) = (pg_sys::NodeTag::T_IntoClause, table);
            let receiver = pg_guard_ffi_boundary(|| CreateIntoRelDestReceiver(into));
            let start = (*receiver).rStartup.expect("a receiver has all of its functions");
            pg_guard_ffi_boundary(|| {
                start(receiver, pg_sys::CmdType::CMD_SELECT as c_int, descriptor)
            });
            let oid = pg_sys::get_relname_relid((*table).relname, schema);
            make_private(oid, row_security);
            pg_sys::CommandCounterIncrement();
            Self {
                oid,
                receiver,
                slot: pg_sys::MakeSingleTupleTableSlot(
                    descriptor,
                    &raw const pg_sys::TTSOpsHeapTuple,
                ),
                by_value: columns.iter().map(|column| column.new.by_value).collect(),
                values: vec![Datum::null(); columns.len()],
                nulls: vec![true; columns.len()],
                bytes_read: 0,
                rows: 0,
            }
        }
    }

    pub fn tablespace(&self) -> u32 {
        // SAFETY: a look-up in the catalog cache, and a variable that is fixed when the backend connects.
        let (own, default) =
            unsafe { (pg_sys::get_rel_tablespace(self.oid), pg_sys::MyDatabaseTableSpace) };
        if own == Oid::INVALID { default.to_u32() } else { own.to_u32() }
    }

    pub fn is_temporary(&self) -> bool {
        Class::find(self.oid).is_some_and(|class| class.is_temporary())
    }

    /// Shows the table in `pg_stat_progress_copy` until [`Self::finish`] or an abort.
    pub fn begin_progress(&self, total_bytes: u64) {
        // SAFETY: writes this backend's own status entry.
        unsafe {
            pg_sys::pgstat_progress_start_command(
                pg_sys::ProgressCommandType::PROGRESS_COMMAND_COPY,
                self.oid,
            )
        };
        show(pg_sys::PROGRESS_COPY_COMMAND, pg_sys::PROGRESS_COPY_COMMAND_FROM.into());
        show(pg_sys::PROGRESS_COPY_TYPE, pg_sys::PROGRESS_COPY_TYPE_CALLBACK.into());
        show(pg_sys::PROGRESS_COPY_BYTES_TOTAL, total_bytes);
    }

    /// Returns the number of its rows.
    pub fn finish(self) -> u64 {
        let receiver = self.receiver;
        // SAFETY: ends what `create` began. This backend holds ACCESS EXCLUSIVE on the table.
        unsafe {
            let stop = (*receiver).rShutdown.expect("a receiver has all of its functions");
            pg_guard_ffi_boundary(|| stop(receiver));
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            pg_sys::pgstat_progress_end_command();
            pg_sys::CommandCounterIncrement();
        }
        self.rows
    }
}

impl Sink for NewTable {
    #[inline]
    fn set(&mut self, column: usize, value: Option<&[u8]>) {
        self.nulls[column] = value.is_none();
        self.values[column] = bytes::datum(value.unwrap_or_default(), self.by_value[column]);
    }

    #[inline]
    unsafe fn insert(&mut self) {
        let Self { receiver, slot, .. } = *self;
        // SAFETY: by the caller's promise. The slot frees the row when it gets the next.
        unsafe {
            let row = pg_sys::heap_form_tuple(
                (*slot).tts_tupleDescriptor,
                self.values.as_mut_ptr(),
                self.nulls.as_mut_ptr(),
            );
            pg_sys::ExecStoreHeapTuple(row, slot, true);
            let receive = (*receiver).receiveSlot.expect("a receiver has all of its functions");
            pg_guard_ffi_boundary(|| receive(slot, receiver));
        }
        self.rows += 1;
    }

    fn note_block(&mut self) {
        self.bytes_read += BLOCK;
        show(pg_sys::PROGRESS_COPY_BYTES_PROCESSED, self.bytes_read);
        show(pg_sys::PROGRESS_COPY_TUPLES_PROCESSED, self.rows);
    }
}

fn show(parameter: u32, value: u64) {
    // SAFETY: writes this backend's own status entry, at one of core's positions.
    unsafe { pg_sys::pgstat_progress_update_param(parameter as c_int, value as i64) }
}

/// # Safety
/// The table must be new in this transaction, and visible to it.
unsafe fn make_private(table: Oid, row_security: bool) {
    const LOCK: c_int = pg_sys::RowExclusiveLock as c_int;
    const CACHE: c_int = pg_sys::SysCacheIdentifier::RELOID as c_int;
    const COLUMNS: usize = pg_sys::Natts_pg_class as usize;
    let (acl, security) =
        (pg_sys::Anum_pg_class_relacl as usize, pg_sys::Anum_pg_class_relrowsecurity as usize);
    let (mut values, mut nulls, mut changed) =
        ([Datum::null(); COLUMNS], [false; COLUMNS], [false; COLUMNS]);
    (nulls[acl - 1], changed[acl - 1]) = (true, true);
    (values[security - 1], changed[security - 1]) = (row_security.into(), true);
    // SAFETY: an update of pg_class as `ExecGrant_Relation` makes it, with a value for each column.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::RelationRelationId, LOCK);
        let old = pg_sys::SearchSysCache1(CACHE, table.into());
        assert!(!old.is_null(), "the new table has a row in pg_class");
        let mut has_no_grants = true;
        let grants = pg_sys::SysCacheGetAttr(CACHE, old, acl as _, &mut has_no_grants);
        if !has_no_grants {
            let mut roles = null_mut();
            let count = pg_sys::aclmembers(
                pg_sys::pg_detoast_datum(grants.cast_mut_ptr()).cast(),
                &mut roles,
            );
            let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(old)).relowner;
            pg_sys::updateAclDependencies(
                pg_sys::RelationRelationId,
                table,
                0,
                owner,
                count,
                roles,
                0,
                null_mut(),
            );
        }
        if !has_no_grants || row_security {
            let new = pg_sys::heap_modify_tuple(
                old,
                (*catalog).rd_att,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
                changed.as_mut_ptr(),
            );
            pg_sys::CatalogTupleUpdate(catalog, &raw mut (*new).t_self, new);
        }
        pg_sys::ReleaseSysCache(old);
        pg_sys::table_close(catalog, LOCK);
    }
}
