//! Runs a statement on a kept table's rows, which it reads as `kept_rows`, a batch at a time. A staging
//! table would be written twice, and published to subscribers.

use std::ffi::{CStr, CString, c_int};

use pgrx::pg_sys::{self, Datum};

use super::spi::Spi;
use crate::fault;
use crate::pg::utils::elog::Report;
use crate::undo::restore::bytes;
use crate::undo::restore::kept_table::KeptTable;
use crate::undo::restore::plan::Plan;
use crate::undo::restore::rows::{self, Sink};

/// Half of the lowest `maintenance_work_mem` of PostgreSQL 15.
const BATCH_BYTES: usize = 512 << 10;
/// What a tuple store needs for a row beside its values.
const ROW_OVERHEAD: usize = 48;

#[derive(Default)]
pub struct Counts {
    pub read: u64,
    /// The rows that the statement has returned or changed.
    pub processed: u64,
}

pub fn run(spi: &Spi, table: &KeptTable, plan: &Plan, statement: &CStr) -> Result<Counts, Report> {
    let mut batches = Batches::new(spi, plan, statement);
    rows::copy(table, plan, &mut batches)?;
    batches.flush();
    Ok(batches.counts)
}

struct Batches<'a> {
    spi: &'a Spi,
    statement: &'a CStr,
    /// Its `reldata` is the present batch, or null.
    relation: pg_sys::EphemeralNamedRelation,
    by_value: Vec<bool>,
    values: Vec<Datum>,
    nulls: Vec<bool>,
    bytes: usize,
    counts: Counts,
}

impl<'a> Batches<'a> {
    fn new(spi: &'a Spi, plan: &Plan, statement: &'a CStr) -> Self {
        let count = plan.columns.len();
        // SAFETY: all of this lies in the memory of the connection, with which the name is registered.
        let relation = unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(count as c_int);
            for (number, column) in (1..).zip(plan.columns.iter().map(|column| column.new)) {
                let name = CString::new(column.name.bytes()).expect("a name holds no zero");
                let (data_type, modifier) = (column.data_type, column.modifier);
                pg_sys::TupleDescInitEntry(
                    descriptor,
                    number,
                    name.as_ptr(),
                    data_type,
                    modifier,
                    0,
                );
                pg_sys::TupleDescInitEntryCollation(descriptor, number, column.collation);
            }
            let size = size_of::<pg_sys::EphemeralNamedRelationData>();
            let relation: pg_sys::EphemeralNamedRelation = pg_sys::palloc0(size).cast();
            (*relation).md.name = c"kept_rows".as_ptr().cast_mut();
            (*relation).md.tupdesc = descriptor;
            (*relation).md.enrtype = pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE;
            pg_sys::SPI_register_relation(relation);
            relation
        };
        Self {
            spi,
            statement,
            relation,
            by_value: plan.columns.iter().map(|column| column.new.by_value).collect(),
            values: vec![Datum::null(); count],
            nulls: vec![true; count],
            bytes: 0,
            counts: Counts::default(),
        }
    }

    fn flush(&mut self) {
        // SAFETY: the relation lives as long as the connection, and no statement is reading it.
        unsafe {
            if !(*self.relation).reldata.is_null() {
                self.counts.processed += self.spi.run(self.statement, &[]);
                pg_sys::tuplestore_end(std::mem::take(&mut (*self.relation).reldata).cast());
                (*self.relation).md.enrtuples = 0.0;
                fault::point("undo_batch_loaded");
            }
        }
        self.bytes = 0;
    }
}

impl Sink for Batches<'_> {
    #[inline]
    fn set(&mut self, column: usize, value: Option<&[u8]>) {
        self.nulls[column] = value.is_none();
        self.values[column] = bytes::datum(value.unwrap_or_default(), self.by_value[column]);
        self.bytes += value.map_or(0, <[u8]>::len);
    }

    #[inline]
    unsafe fn insert(&mut self) {
        // SAFETY: by the caller's promise. The store copies the row.
        unsafe {
            let relation = &mut *self.relation;
            if relation.reldata.is_null() {
                let limit = pg_sys::maintenance_work_mem;
                relation.reldata = pg_sys::tuplestore_begin_heap(false, false, limit).cast();
            }
            let (values, nulls) = (self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
            pg_sys::tuplestore_putvalues(
                relation.reldata.cast(),
                relation.md.tupdesc,
                values,
                nulls,
            );
            relation.md.enrtuples += 1.0;
        }
        self.counts.read += 1;
        self.bytes += ROW_OVERHEAD;
        if self.bytes >= BATCH_BYTES {
            self.flush();
        }
    }

    fn note_block(&mut self) {}
}
