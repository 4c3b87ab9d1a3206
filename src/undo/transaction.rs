//! The dropping backend's part: it describes the tables as they go, and writes the descriptions just
//! before it commits.

use std::fs::{self, File};
use std::io::Write;
use std::num::NonZeroU64;
use std::time::Duration;

use disk::kept::files::Files;
use graveyard::grave::{Claim, Grave};
use kept::description::TableName;
use pgrx::pg_sys::{self, Oid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::describe::{self, Draft};
use super::folder;
use super::listing::quoted;
use super::settings::keep_for;
use crate::events::event::Event;
use crate::events::statements;
use crate::pg::access::relation::Relation;
use crate::pg::access::xact::{self, SubId};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::{bufmgr, lmgr, smgr};
use crate::pg::utility::Command;
use crate::pg::utils::elog::{Report, contain};
use crate::pg::utils::local::Local;
use crate::pg::utils::process;
use crate::{fault, settings};

/// A table that cannot be kept is warned of at the commit, unless its drop is undone before.
type Table = Result<Draft, (TableName, &'static str)>;

struct Tables {
    /// The moment of the running statement's first drop. When a table's own turn comes, core has
    /// dropped its TOAST table already, and CASCADE may have dropped some of its columns.
    first_drop: Option<CatalogAsOf>,
    dropped: Vec<(SubId, Table)>,
    /// Those whose descriptions are on disk.
    written: Vec<Draft>,
}

static TABLES: Local<Tables> =
    Local::new(Tables { first_drop: None, dropped: Vec::new(), written: Vec::new() });

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::OtherDropped if keep_for().is_some() => _ = first_drop(),
        Event::RelationDropped { relation, is_internal } if let Some(keep_for) = keep_for() => {
            dropped(relation, is_internal, keep_for)
        }
        Event::TruncateNames(table) if keep_for().is_some() => note_if_in_place(table),
        Event::StatementEnds if let Some(keep_for) = keep_for() => truncated(keep_for),
        Event::StatementBegins(_) | Event::StatementEnds => {
            TABLES.with(|all| all.first_drop = None)
        }
        Event::SubtransactionAborted(subid) => TABLES.with(|all| {
            all.first_drop = None;
            all.dropped.retain(|(dropped_in, _)| *dropped_in < subid)
        }),
        Event::BeforePrepare => give_up_all("its transaction is prepared"),
        Event::BeforeCommit if TABLES.with(|all| !all.dropped.is_empty()) => write_descriptions(),
        Event::BeforeCommit if keep_for().is_some() => warn_of_replicated_truncate(),
        Event::TransactionOver => end(),
        _ => {}
    }
}

fn first_drop() -> CatalogAsOf {
    let now = CatalogAsOf::now();
    TABLES.with(|all| *all.first_drop.get_or_insert(now))
}

/// An ordinary table, whose rows another transaction may have seen.
fn is_worth_keeping(table: &Class) -> bool {
    table.kind() == pg_sys::RELKIND_RELATION && table.locator().is_some() && !table.is_new()
}

/// A rewrite drops the old storage under the new layout, and loses no row.
fn dropped(relation: Oid, is_internal: bool, keep_for: Duration) {
    let before = first_drop();
    if let Some(now) = Class::find(relation).filter(is_worth_keeping)
        && !(is_internal && now.row().relrewrite != Oid::INVALID)
    {
        match before.class(relation).filter(|table| table.locator() == now.locator()) {
            Some(table) => add(before, &table, statements::command(), keep_for),
            None => refuse(before, &now, "it was changed in the middle of its drop"),
        }
    }
}

fn truncated(keep_for: Duration) {
    TABLES.with(|all| all.first_drop = None);
    let mut seen = FxHashSet::default();
    for (oid, before) in statements::truncated().into_iter().filter(|(oid, _)| seen.insert(*oid)) {
        let was_replaced =
            |old: &Class| Class::find(oid).is_none_or(|now| now.locator() != old.locator());
        // The name may have led to another table in the end.
        if lmgr::holds_exclusively(oid)
            && let Some(table) = before.class(oid).filter(is_worth_keeping).filter(was_replaced)
        {
            add(before, &table, Some(Command::TRUNCATE), keep_for);
        }
    }
}

/// No other transaction has seen what was loaded after an earlier TRUNCATE. But after a rewrite it is
/// the table's old rows that go.
fn note_if_in_place(table: Oid) {
    let relation = Relation::open_if_exclusively_locked(table);
    let is_kept = |(_, kept): &(SubId, Table)| {
        kept.as_ref().is_ok_and(|draft| draft.description.heap.oid == table.to_u32())
    };
    if relation.is_some_and(|relation| relation.is_truncated_in_place())
        && let Some(class) = Class::find(table).filter(is_worth_keeping)
    {
        let why = match TABLES.with(|all| all.dropped.iter().any(is_kept)) {
            true => {
                "it was truncated again, in place; only its rows from before the first TRUNCATE are kept"
            }
            false => "it got new storage in the same transaction, and so was truncated in place",
        };
        refuse(CatalogAsOf::now(), &class, why);
    }
}

fn add(catalog: CatalogAsOf, table: &Class, cause: Option<Command>, keep_for: Duration) {
    match Draft::new(catalog, table, cause, keep_for) {
        Ok(draft) => push(Ok(draft)),
        Err(why) => refuse(catalog, table, why),
    }
}

fn refuse(catalog: CatalogAsOf, table: &Class, why: &'static str) {
    push(Err((describe::name_of(catalog, table), why)));
}

fn push(table: Table) {
    let subid = xact::current_subid();
    TABLES.with(|all| all.dropped.push((subid, table)));
}

fn give_up_all(why: &'static str) {
    for (_, table) in TABLES.with(|all| std::mem::take(&mut all.dropped)) {
        let (name, why) =
            table.map_or_else(|refusal| refusal, |draft| (draft.description.table, why));
        warn(&name, why);
    }
}

fn write_descriptions() {
    if !settings::enabled() {
        return give_up_all("lazy_drop.enabled is off");
    }
    // `DropRelationBuffers` would scan, and discard later blocks before they are written.
    if bufmgr::look_up_limit() < 2 {
        return give_up_all("shared_buffers is below 512kB");
    }
    let deletes: FxHashSet<_> = smgr::pending_deletes(true).into_iter().collect();
    let mut warned = FxHashSet::default();
    for (_, table) in TABLES.with(|all| std::mem::take(&mut all.dropped)) {
        match table {
            Ok(draft) if deletes.contains(&draft.heap) => write(draft),
            Ok(_) => {}
            Err((name, why)) if warned.insert((quoted(&name), why)) => warn(&name, why),
            Err(_) => {}
        }
    }
    fault::point("undo_described");
}

fn files_of(draft: &Draft) -> Files {
    folder::files(draft.heap.tablespace, draft.heap.database, draft.description.id)
}

fn write(mut draft: Draft) {
    draft.complete(folder::new_id());
    let Some(bytes) = kept::format::begin(&draft.description) else {
        return warn(&draft.description.table, "its description is too long");
    };
    let files = files_of(&draft);
    if let Err(why) = folder::check_linkable(draft.heap, &files) {
        return warn(&draft.description.table, &why);
    }
    let written = fs::create_dir_all(&files.directory)
        .and_then(|()| File::create_new(files.unpublished())?.write_all(&bytes));
    match written {
        Ok(()) => TABLES.with(|all| all.written.push(draft)),
        Err(error) => {
            _ = fs::remove_file(files.unpublished());
            let why =
                format!("\"{}\" could not be written: {error}", files.unpublished().display());
            warn(&draft.description.table, &why);
        }
    }
}

fn warn(table: &TableName, why: &str) {
    Report::new(
        [b"lazy_drop does not keep table ", &*quoted(table), b" because ", why.as_bytes()].concat(),
    )
    .warn_client();
}

/// `apply_handle_truncate` is no statement, and tells no hook of its tables.
fn warn_of_replicated_truncate() {
    if process::is_logical_replication_worker() && !smgr::pending_deletes(true).is_empty() {
        Report::new("lazy_drop does not keep the tables that logical replication truncates").warn();
    }
}

/// Whether the committing transaction has tables to keep.
pub fn is_keeping() -> bool {
    TABLES.with(|all| !all.written.is_empty())
}

pub fn mark_kept(graves: &mut [Grave]) {
    if !is_keeping() {
        return;
    }
    let mut marks = FxHashMap::default();
    TABLES.with(|all| {
        for draft in &all.written {
            let id = NonZeroU64::new(draft.description.id).expect("ids begin at 1");
            marks.insert(draft.heap, Claim { id, is_toast: false });
            marks.extend(draft.toast.map(|toast| (toast, Claim { id, is_toast: true })));
        }
    });
    graves.iter_mut().for_each(|grave| grave.claim = marks.get(&grave.locator).copied());
}

/// `refusal` says why core is about to free the files after all.
pub fn after_hand_over(refusal: Option<&str>) {
    for draft in TABLES.with(|all| std::mem::take(&mut all.written)) {
        if let Some(why) = refusal {
            _ = files_of(&draft).remove_description();
            warn(&draft.description.table, why);
        }
    }
}

#[inline(always)]
fn end() {
    let written = TABLES.with(|all| {
        all.first_drop = None;
        all.dropped.clear();
        std::mem::take(&mut all.written)
    });
    // The commit has failed. Invariant 6.
    for draft in written {
        _ = contain(|| files_of(&draft).remove_description());
    }
}
