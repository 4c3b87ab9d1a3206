//! The tables that this transaction has removed, from their drop to the hand-over.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::mem::take;
use std::num::NonZeroU64;
use std::time::Duration;

use disk::kept::files::Files;
use graveyard::grave::{Claim, Grave};
use kept::description::TableName;
use memory::{OutOfMemory, TryPush};
use pgrx::pg_sys::{self, Oid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::draft::{self, Cache, Draft};
use super::lines;
use super::warning::{self, NotKept};
use crate::events::event::Event;
use crate::events::statements;
use crate::pg::Locator;
use crate::pg::access::relation::Relation;
use crate::pg::access::xact::{self, SubId};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::{bufmgr, lmgr, smgr};
use crate::pg::utility::Command;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::undo::folder;
use crate::undo::record::{self, Shares};
use crate::undo::settings::keep_for;
use crate::{fault, settings};

/// A table that cannot be kept is warned of at the commit, unless its drop is undone before.
struct Removed {
    subid: SubId,
    name: TableName,
    draft: Result<Draft, NotKept>,
}

/// A table whose description is on disk.
struct Written {
    files: Files,
    name: TableName,
}

struct Statement {
    /// The moment of its first drop. When a table's own turn comes, core has dropped its TOAST table
    /// already, and CASCADE may have dropped some of its columns.
    first_drop: Option<CatalogAsOf>,
    cache: Option<Cache>,
}

impl Statement {
    const NEW: Self = Self { first_drop: None, cache: None };
}

struct Transaction {
    statement: Statement,
    removed: Vec<Removed>,
    /// The first subtransaction in which there was no memory even to list a table.
    unlisted_in: Option<SubId>,
    written: Vec<Written>,
    /// For the heap and the TOAST heap of each written table.
    claims: Option<FxHashMap<Locator, Claim>>,
}

impl Transaction {
    const NEW: Self = Self {
        statement: Statement::NEW,
        removed: Vec::new(),
        unlisted_in: None,
        written: Vec::new(),
        claims: None,
    };

    fn roll_back(&mut self, subid: SubId) {
        self.statement = Statement::NEW;
        self.unlisted_in = self.unlisted_in.filter(|&first| first < subid);
        let count = self.removed.len();
        while self.removed.pop_if(|table| table.subid >= subid).is_some() {}
        if self.removed.len() < count {
            // No table has a later line than the one with the last table's columns.
            let last = self.removed.iter().rev().find_map(|table| table.draft.as_ref().ok());
            lines::forget_after(last.and_then(|draft| draft.row_type.lines.last()));
        }
    }

    fn has_removed_tables(&self) -> bool {
        !self.removed.is_empty() || self.unlisted_in.is_some()
    }
}

static TRANSACTION: Local<Transaction> = Local::new(Transaction::NEW);

#[inline(always)]
pub fn on(event: Event) {
    let has_removed_tables = || TRANSACTION.with(|all| all.has_removed_tables());
    match event {
        Event::StatementBegins(_) => forget_statement(),
        Event::OtherDropped if keep_for().is_some() => _ = first_drop(),
        Event::RelationDropped { relation, is_internal } if let Some(keep_for) = keep_for() => {
            dropped(relation, is_internal, keep_for)
        }
        Event::TruncateNames(table) if keep_for().is_some() => note_if_in_place(table),
        Event::StatementEnds => {
            if let Some(keep_for) = keep_for() {
                truncated(keep_for);
            }
            forget_statement();
        }
        Event::SubtransactionAborted(subid) => TRANSACTION.with(|all| all.roll_back(subid)),
        Event::BeforePrepare if has_removed_tables() => {
            keep_none(NotKept("its transaction is prepared"))
        }
        Event::BeforeCommit if has_removed_tables() => write_descriptions(),
        Event::BeforeCommit if keep_for().is_some() => warn_of_replicated_truncate(),
        // ON COMMIT DROP, and whatever its CASCADE takes, comes after `BeforeCommit`. Invariant 6.
        Event::Committed if has_removed_tables() => {
            _ = contain(|| keep_none(NotKept("it was dropped in the course of the commit")))
        }
        Event::TransactionOver => end(),
        _ => {}
    }
}

#[inline(always)]
fn forget_statement() {
    TRANSACTION.with(|all| all.statement = Statement::NEW);
}

fn first_drop() -> CatalogAsOf {
    let now = CatalogAsOf::now();
    TRANSACTION.with(|all| *all.statement.first_drop.get_or_insert(now))
}

/// An ordinary table, whose rows another transaction may have seen.
fn is_worth_keeping(table: &Class) -> bool {
    table.kind() == pg_sys::RELKIND_RELATION && table.locator().is_some() && !table.is_new()
}

/// Core calls a drop internal at the end of a rewrite, which drops the old storage under the name of a
/// transient table and loses no row. But it also does for all that the CASCADE of DISCARD TEMP takes.
fn dropped(relation: Oid, is_internal: bool, keep_for: Duration) {
    let before = first_drop();
    let Some(now) = Class::find(relation).filter(is_worth_keeping) else { return };
    if is_internal && CatalogAsOf::START.class(relation).is_none() {
        return;
    }
    match before.class(relation).filter(|table| table.locator() == now.locator()) {
        Some(table) => describe(before, &table, statements::command(), keep_for),
        None => add(before, &now, Err(NotKept("it was changed in the middle of its drop"))),
    }
}

fn truncated(keep_for: Duration) {
    let mut named = statements::truncated();
    // A table that was named twice is described as it was the first time.
    named.sort_unstable_by_key(|(oid, before)| (oid.to_u32(), before.command()));
    named.dedup_by_key(|(oid, _)| *oid);
    for (oid, before) in named {
        // The name may have led to another table in the end.
        if !lmgr::holds_exclusively(oid) {
            continue;
        }
        let Some(table) = before.class(oid) else { continue };
        let was_replaced = || Class::find(oid).is_none_or(|now| now.locator() != table.locator());
        if table.kind() == pg_sys::RELKIND_FOREIGN_TABLE {
            add(before, &table, Err(NotKept("it is a foreign table")));
        } else if is_worth_keeping(&table) && was_replaced() {
            describe(before, &table, Some(Command::TRUNCATE), keep_for);
        }
    }
}

/// No other transaction has seen what was loaded after an earlier TRUNCATE. But after a rewrite it is
/// the table's old rows that go.
fn note_if_in_place(table: Oid) {
    let relation = Relation::open_if_exclusively_locked(table);
    let is_kept = |removed: &Removed| {
        removed.draft.as_ref().is_ok_and(|draft| draft.description.heap.oid == table.to_u32())
    };
    if relation.is_some_and(|relation| relation.is_truncated_in_place())
        && let Some(class) = Class::find(table).filter(is_worth_keeping)
    {
        let why = if TRANSACTION.with(|all| all.removed.iter().any(is_kept)) {
            "it was truncated again, in place; only its rows from before the first TRUNCATE are kept"
        } else {
            record::note_truncated_in_place(table);
            "it got new storage in the same transaction, and so was truncated in place"
        };
        add(CatalogAsOf::now(), &class, Err(NotKept(why)));
    }
}

fn describe(as_of: CatalogAsOf, table: &Class, cause: Option<Command>, keep_for: Duration) {
    // It calls into core, and so cannot borrow the cache where it is.
    let mut cache = TRANSACTION.with(|all| all.statement.cache.take()).unwrap_or_default();
    let draft = Draft::new(as_of, table, cause, keep_for, &mut cache);
    TRANSACTION.with(|all| all.statement.cache = Some(cache));
    add(as_of, table, draft);
}

fn add(as_of: CatalogAsOf, table: &Class, draft: Result<Draft, NotKept>) {
    let name = match &draft {
        Ok(draft) => draft.description.table,
        Err(_) => draft::name_of(as_of, table),
    };
    let subid = xact::current_subid();
    TRANSACTION.with(|all| {
        if all.removed.try_push(Removed { subid, name, draft }).is_err() {
            all.unlisted_in.get_or_insert(subid);
        }
    });
}

fn take_removed() -> Vec<Removed> {
    if TRANSACTION.with(|all| all.unlisted_in.take()).is_some() {
        warning::unknown_tables_not_kept();
    }
    TRANSACTION.with(|all| take(&mut all.removed))
}

fn keep_none(why: NotKept) {
    for table in take_removed() {
        warning::table_not_kept(&table.name, table.draft.err().unwrap_or(why).0);
    }
}

fn write_descriptions() {
    if !settings::enabled() {
        return keep_none(NotKept("lazy_drop.enabled is off"));
    }
    // `DropRelationBuffers` would scan, and discard later blocks before they are written.
    if bufmgr::look_up_limit() < 2 {
        return keep_none(NotKept("shared_buffers is below 512kB"));
    }
    let mut deletes = smgr::pending_deletes(true);
    let by_number = |locator: &Locator| (locator.number, locator.tablespace, locator.database);
    deletes.sort_unstable_by_key(by_number);
    let is_deleted = |heap| deletes.binary_search_by_key(&by_number(&heap), by_number).is_ok();
    let mut warned = FxHashSet::default();
    let mut shares = Shares::take();
    for Removed { name, draft, .. } in take_removed() {
        match draft {
            Ok(draft) if is_deleted(draft.heap) => {
                if let Err(why) = write(draft, &mut shares) {
                    warning::table_not_kept(&name, &why);
                }
            }
            Ok(_) => {}
            // A loop may have truncated one table many times.
            Err(why) => {
                let can_remember = memory::try_reserve(|| warned.try_reserve(1)).is_ok();
                if !can_remember || warned.insert((name, why)) {
                    warning::table_not_kept(&name, why.0);
                }
            }
        }
    }
    if is_keeping() {
        shares.warn_if_left_over();
    }
    fault::point("undo_described");
}

/// Fails with the reason why the table is not kept.
fn write(mut draft: Draft, shares: &mut Shares) -> Result<(), String> {
    draft.complete(folder::new_id());
    let (description, heap) = (&draft.description, draft.heap);
    if let Some(rows) = description.other_rows.filter(|_| description.bytes() == 0) {
        return Err(format!("its rows {}", warning::whereabouts(rows)));
    }
    let files = folder::files(heap.tablespace, heap.database, description.id);
    folder::check_linkable(heap, &files)?;
    let definitions = shares.next_section();
    let bytes = make_room()
        .and_then(|()| draft.file(&definitions))
        .map_err(|_| NotKept::OUT_OF_MEMORY.0)?;
    if let Err(error) = create(&files, &bytes) {
        _ = fs::remove_file(files.unpublished());
        return Err(format!("\"{}\" could not be written: {error}", files.unpublished().display()));
    }
    if !definitions.is_empty() {
        shares.note_written();
    }
    note_written(&draft, files);
    warn_of_what_is_left_out(&draft);
    Ok(())
}

fn create(files: &Files, bytes: &[u8]) -> io::Result<()> {
    let mut file = match File::create_new(files.unpublished()) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(&files.directory)?;
            File::create_new(files.unpublished())?
        }
        file => file?,
    };
    file.write_all(bytes)
}

/// For one more table, so that nothing is left to allocate once its description is on disk.
fn make_room() -> Result<(), OutOfMemory> {
    TRANSACTION.with(|all| {
        memory::try_reserve(|| all.written.try_reserve(1))?;
        memory::try_reserve(|| all.claims.get_or_insert_default().try_reserve(2))
    })
}

fn note_written(draft: &Draft, files: Files) {
    let id = NonZeroU64::new(files.id).expect("ids begin at 1");
    TRANSACTION.with(|all| {
        all.written.push(Written { files, name: draft.description.table });
        let claims = all.claims.get_or_insert_default();
        claims.insert(draft.heap, Claim { id, is_toast: false });
        if let Some(toast) = draft.toast {
            claims.insert(toast, Claim { id, is_toast: true });
        }
    });
}

fn warn_of_what_is_left_out(draft: &Draft) {
    let table = &draft.description.table;
    if let Some(rows) = draft.description.other_rows {
        warning::table_kept_in_part(table, rows);
    }
    for column in &draft.row_type.lost_columns {
        // After a TRUNCATE, the earlier storage is a kept table of its own.
        if column.storage.and_then(claim_on).is_none() {
            warning::column_not_kept(table, &column.name);
        }
    }
}

/// `apply_handle_truncate` is no statement, and tells no hook of its tables.
fn warn_of_replicated_truncate() {
    if process::is_logical_replication_worker() && !smgr::pending_deletes(true).is_empty() {
        Report::new("lazy_drop does not keep the tables that logical replication truncates").warn();
    }
}

/// Whether the committing transaction has tables to keep.
pub fn is_keeping() -> bool {
    TRANSACTION.with(|all| !all.written.is_empty())
}

/// The kept table, if any, that some storage of the committing transaction belongs to.
fn claim_on(storage: Locator) -> Option<Claim> {
    TRANSACTION.with(|all| all.claims.as_ref()?.get(&storage).copied())
}

pub fn mark_kept(graves: &mut [Grave]) {
    if is_keeping() {
        graves.iter_mut().for_each(|grave| grave.claim = claim_on(grave.locator));
    }
}

/// `refusal` says why core is about to free the files after all.
pub fn after_hand_over(refusal: Option<&str>) {
    for Written { files, name } in TRANSACTION.with(|all| take(&mut all.written)) {
        if let Some(why) = refusal {
            _ = files.remove_description();
            warning::table_not_kept(&name, why);
        }
    }
}

#[inline(always)]
fn end() {
    let over = TRANSACTION.with(|all| std::mem::replace(all, Transaction::NEW));
    lines::clear();
    // Any that are left belong to a commit that has failed. Invariant 6.
    for table in over.written {
        _ = contain(|| table.files.remove_description());
    }
}
