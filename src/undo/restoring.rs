//! `restore`: a new table with the rows of kept ones. It is exact, or it fails.

use std::time::Duration;

use disk::kept::files::Files;
use graveyard::requests::Scope;
use kept::description::{Description, Seal};
use kept::tuple::Field;
use kept::visibility::{CommitLog, Visibility};
use kept::{Unreadable, format, history};
use pgrx::PgSqlErrorCode::*;
use pgrx::pg_sys::Datum;

use super::columns::{self, Source};
use super::listing::{self, refuse};
use super::new_table::{NewColumn, NewTable};
use super::reader::{HeapFiles, Toast, refused};
use super::{multixact, timeline};
use crate::fault;
use crate::pg::BLOCK;
use crate::pg::access::{clog, xact, xlog};
use crate::pg::catalog::pg_class::Class;
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::Call;
use crate::pg::utils::{miscinit, process};
use crate::storage::{drain, shared};

struct Table {
    files: Files,
    description: Description,
    seal: Seal,
}

pub fn restore(call: Call) -> Result<Datum, Report> {
    restore_all(&call, vec![call.bigint(0)])
}

pub fn restore_many(call: Call) -> Result<Datum, Report> {
    restore_all(&call, call.bigints(0).unwrap_or_default())
}

fn restore_all(call: &Call, ids: Vec<Option<i64>>) -> Result<Datum, Report> {
    let invalid = |message: &str| Report::new(message).code(ERRCODE_INVALID_PARAMETER_VALUE);
    xact::require_writing(c"lazy_drop.restore()");
    let name = call.text(1).ok_or_else(|| invalid("the name of the new table must not be NULL"))?;
    let omit: Vec<_> = call.texts(2).into_iter().flatten().flatten().collect();
    if ids.is_empty() || std::collections::BTreeSet::from_iter(&ids).len() < ids.len() {
        return Err(invalid("name one or more kept tables, and each only once"));
    }
    let open = |id| {
        let files = listing::find_own(id)?;
        super::pins::pin(&files)?;
        open(files)
    };
    let tables: Vec<_> = ids.into_iter().map(open).collect::<Result<_, _>>()?;

    // Partitions have the same columns, in any order.
    let mut new_columns: Option<Vec<NewColumn>> = None;
    let mut plans = Vec::new();
    for table in &tables {
        let mut plan = columns::plan(&table.description, &omit)?;
        let wanted =
            new_columns.get_or_insert_with(|| plan.iter().map(|(new, _)| new.clone()).collect());
        plan.sort_by_key(|(new, _)| wanted.iter().position(|wanted| wanted == new));
        if !plan.iter().map(|(new, _)| new).eq(wanted.iter()) {
            let why = format!("its columns are not those of kept table {}", tables[0].files.id);
            return Err(refuse(table.files.id, ERRCODE_DATATYPE_MISMATCH, why));
        }
        plans.push(plan.into_iter().map(|(_, source)| source).collect::<Vec<_>>());
    }

    let new = NewTable::create(&name, &new_columns.unwrap_or_default());
    let bytes = tables.iter().fold(0, |sum, table| table.description.bytes().saturating_add(sum));
    if let Some(storage) = Class::find(new.oid).and_then(|class| class.locator()) {
        super::room::require(storage.tablespace, bytes, true)?;
    }
    new.begin_progress(bytes);
    let mut copy = Copy { new, bytes: 0, rows: 0 };
    tables.iter().zip(&plans).try_for_each(|(table, sources)| copy.table(table, sources))?;
    fault::point("undo_copied");
    copy.new.finish(tables.iter().any(|table| table.description.row_security));
    Ok((copy.rows as i64).into())
}

fn open(files: Files) -> Result<Table, Report> {
    let id = files.id;
    let (description, seal) =
        format::published(&wait_until_published(&files)?).map_err(|why| refused(id, why))?;
    let elsewhere = |why| Err(refuse(id, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, why));
    if description.system_identifier != xlog::system_identifier() {
        elsewhere("it was dropped in another cluster")
    } else if (description.database, description.id) != (files.database, id) {
        elsewhere("its description is that of another table")
    } else if !history::includes(&timeline::timelines(), &seal) {
        elsewhere("its drop does not lie in this server's history")
    } else if description.force_row_security && !miscinit::is_superuser() {
        let why = "it had FORCE ROW LEVEL SECURITY, so only a superuser may";
        Err(refuse(id, ERRCODE_INSUFFICIENT_PRIVILEGE, why))
    } else if description.hidden_from_owner && !miscinit::is_superuser() {
        let why = "its owner had no USAGE on its schema, so only a superuser may";
        Err(refuse(id, ERRCODE_INSUFFICIENT_PRIVILEGE, why))
    } else {
        Ok(Table { files, description, seal })
    }
}

/// Hurries the worker, if need be. Returns the description's file.
fn wait_until_published(files: &Files) -> Result<Vec<u8>, Report> {
    /// A worker that was terminated is back after a second.
    const WITHOUT_WORKER: Duration = Duration::from_secs(10);
    const POLL: Duration = Duration::from_millis(5);
    let mut worker_seen = process::now();
    loop {
        match files.read_description() {
            Ok((bytes, true)) => return Ok(bytes),
            Ok((_, false)) => {}
            Err(_) => return Err(listing::missing(Some(files.id as i64))),
        }
        if shared::read(|graveyard| graveyard.worker().is_some()) {
            worker_seen = process::now();
        } else if process::now() > worker_seen + WITHOUT_WORKER {
            let why = "the worker, which has to publish it, is not running";
            return Err(refuse(files.id, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, why));
        }
        drain::wait_for(Scope::ReapedBy(process::now()), Some(Duration::from_secs(1)));
        drain::withdraw();
        process::sleep(Some(POLL), c"LazyDropPublish");
        process::check_for_interrupts();
    }
}

struct Server;

impl CommitLog for Server {
    fn did_commit(&mut self, xid: u64) -> Option<bool> {
        clog::did_commit(xid)
    }

    fn updater(&mut self, multi: u32) -> Option<u32> {
        multixact::multixact_updater(multi)
    }

    fn next_xid(&mut self) -> u64 {
        clog::next_xid()
    }
}

struct Copy {
    new: NewTable,
    bytes: u64,
    rows: u64,
}

impl Copy {
    fn note_page(&mut self) {
        self.bytes += BLOCK;
        self.new.show_progress(self.bytes, self.rows);
    }

    fn table(
        &mut self,
        Table { files, description, seal }: &Table,
        sources: &[Source],
    ) -> Result<(), Report> {
        let refused = |why| refused(files.id, why);
        let toast = description.toast.map(|toast| {
            Toast::index(HeapFiles::new(files, description, true, &seal.toast), toast.oid, || {
                self.note_page()
            })
        });
        let (mut toast, mut visibility) =
            (toast.transpose()?, Visibility::new(Server, description.horizon));
        let layouts: Vec<_> = description.columns.iter().map(|column| column.layout).collect();
        let mut fetched = Vec::new();
        HeapFiles::new(files, description, false, &seal.heap).scan(|_, page| {
            let mut fields = Vec::with_capacity(layouts.len());
            for tuple in page.tuples() {
                let tuple = tuple.map_err(refused)?;
                if !visibility.is_live(&tuple).map_err(refused)? {
                    continue;
                }
                tuple.split(&layouts, &mut fields).map_err(refused)?;
                fetched.clear();
                for (column, source) in sources.iter().enumerate() {
                    let value = match fields.get(source.index) {
                        None => source.missing.as_deref(),
                        Some(Field::Null) => None,
                        Some(Field::Inline(value)) => Some(*value),
                        Some(Field::Toasted(pointer)) => {
                            let no_toast =
                                || refused(Unreadable::Damaged("a value points to no TOAST table"));
                            fetched.push(toast.as_mut().ok_or_else(no_toast)?.fetch(*pointer)?);
                            fetched.last().map(|bytes| &**bytes)
                        }
                    };
                    self.new.set(
                        column,
                        value.map(|value| source.translate(value)).transpose().map_err(refused)?,
                    );
                }
                // SAFETY: `split` has measured each value by a layout that `columns::plan` has held
                // against its type. The page, `fetched` and the sources are aligned, and still there.
                unsafe { self.new.insert() };
                self.rows += 1;
            }
            self.note_page();
            Ok(())
        })
    }
}
