//! The live rows of a kept table, streamed to a sink. It takes memory for one row at a time.

use kept::Unreadable;
use kept::page::Page;
use kept::tuple::{Field, Tuple};
use kept::visibility::{self, Visibility};
use memory::TryPush;

use super::bytes::Bytes;
use super::commit_log::ServerLog;
use super::heap_files::HeapFiles;
use super::kept_table::KeptTable;
use super::plan::{Plan, PlannedColumn};
use super::refusal::unreadable;
use super::toast::Toast;
use crate::pg::utils::elog::Report;
use crate::undo::describe::whereabouts;
use crate::undo::listing::quoted;

/// Where rows go. Its columns are those of the [`Plan`], in that order.
pub trait Sink {
    /// Sets a column of the next row to a value as it lies in a row, or to NULL.
    fn set(&mut self, column: usize, value: Option<&[u8]>);

    /// # Safety
    /// Each column must have been set to bytes that are still there, aligned for its type, and as
    /// long as the type or their own header says. None may be a TOAST pointer.
    unsafe fn insert(&mut self);

    /// One more block of the kept files has been read.
    fn note_block(&mut self);
}

/// After an error the sink may have got rows that are damaged, so its transaction has to abort.
pub fn copy(table: &KeptTable, plan: &Plan, sink: &mut impl Sink) -> Result<(), Report> {
    let KeptTable { description, .. } = table;
    let toast = description.toast.map(|toast| Toast::index(table, toast.oid, || sink.note_block()));
    let mut reader = Reader {
        table,
        plan,
        toast: toast.transpose()?,
        visibility: Visibility::new(ServerLog, description.horizon),
        held: Vec::new(),
        rows_without_dropped_values: 0,
    };
    HeapFiles::heap(table).scan(|_, page| reader.page(page, sink))?;
    reader.warn_of_gaps();
    Ok(())
}

struct Reader<'a> {
    table: &'a KeptTable,
    plan: &'a Plan,
    toast: Option<Toast<'a>>,
    visibility: Visibility<ServerLog>,
    /// The values of the present row that do not lie in its page.
    held: Vec<Bytes>,
    rows_without_dropped_values: u64,
}

impl Reader<'_> {
    fn page(&mut self, page: Page, sink: &mut impl Sink) -> Result<(), Report> {
        let id = self.table.id();
        let mut fields = Vec::new();
        for tuple in page.tuples() {
            let tuple = tuple.map_err(|why| unreadable(id, why))?;
            if self.visibility.is_live(&tuple).map_err(|why| unreadable(id, why))? {
                tuple.split(&self.plan.layouts, &mut fields).map_err(|why| unreadable(id, why))?;
                self.row(&tuple, &fields, sink)?;
            }
        }
        sink.note_block();
        Ok(())
    }

    fn row(&mut self, tuple: &Tuple, fields: &[Field], sink: &mut impl Sink) -> Result<(), Report> {
        let (id, mut has_lost_value) = (self.table.id(), false);
        self.held.clear();
        for (place, column) in self.plan.columns.iter().enumerate() {
            let mut fetched = None;
            let stored = match fields.get(column.index) {
                None => column.missing.as_deref(),
                Some(Field::Inline(value)) => Some(*value),
                Some(Field::Toasted(pointer)) => {
                    let no_toast = Unreadable::Damaged("a value points to no TOAST table");
                    let toast = self.toast.as_mut().ok_or_else(|| unreadable(id, no_toast))?;
                    Some(&**fetched.insert(toast.fetch(*pointer)?))
                }
                Some(Field::Null) => {
                    has_lost_value |= self.was_updated_without(column, tuple);
                    None
                }
            };
            let converted = match (stored, &column.conversion) {
                // SAFETY: see below.
                (Some(value), Some(conversion)) => Some(unsafe { conversion.apply(value) }),
                _ => None,
            };
            let converted = converted.transpose().map_err(|why| unreadable(id, why))?;
            sink.set(place, converted.as_deref().or(stored));
            if let Some(bytes) = converted.or(fetched) {
                self.held.try_push(bytes).map_err(|why| unreadable(id, why))?;
            }
        }
        // SAFETY: `split` has measured each value by a layout that the plan has held against its type.
        // The page, `held` and the plan are aligned and still there, and moving `Bytes` moves no byte.
        unsafe { sink.insert() };
        self.rows_without_dropped_values += u64::from(has_lost_value);
        Ok(())
    }

    /// An UPDATE writes NULL into each dropped column.
    fn was_updated_without(&self, column: &PlannedColumn, tuple: &Tuple) -> bool {
        column.dropped_by.is_some_and(|command| {
            visibility::may_be_updated_after(tuple, &self.table.description, command)
        })
    }

    fn warn_of_gaps(&self) {
        let description = &self.table.description;
        let warn = |what: String| {
            let table = quoted(&description.table);
            Report::new([b"table ", &*table, b" comes back ", what.as_bytes()].concat())
                .warn_client()
        };
        if let Some(rows) = description.other_rows {
            warn(format!("without the rows that {}", whereabouts(rows)));
        }
        if self.rows_without_dropped_values > 0 {
            warn(format!(
                "with NULL for a dropped column in {} of its rows, which were written after DROP COLUMN",
                self.rows_without_dropped_values
            ));
        }
    }
}
