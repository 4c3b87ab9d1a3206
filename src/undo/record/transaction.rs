//! The lines that this transaction has recorded, from its drops to its commit. Every object that it drops
//! gets one: with its definition, as a part of another, or as missed.

use std::ops::Range;

use kept::definitions::{self, Whole};
use memory::TryPush;
use pgrx::pg_sys::{self, Oid};

use super::json::Json;
use super::object::{self, Definition};
use super::truncation::Rows;
use super::{sandbox, settings, truncation, whole};
use crate::events::event::Event;
use crate::events::statements;
use crate::pg::access::xact::{self, SubId};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::lmgr::Object;
use crate::pg::utils::elog::Report;
use crate::pg::utils::local::Local;
use crate::undo::settings::keep_for;

/// Where the lines of a subtransaction begin.
struct Mark {
    subid: SubId,
    offset: usize,
}

struct Transaction {
    text: Vec<u8>,
    marks: Vec<Mark>,
    /// The objects whose parts the statement has begun to drop, and which are recorded already.
    begun: Vec<Object>,
    /// The latest array of columns in `text`. Partitions share it.
    columns: Range<usize>,
    /// The first subtransaction in which something was dropped or truncated without a line.
    unrecorded_in: Option<SubId>,
    /// What is dropped from now on cannot be kept.
    is_committing: bool,
}

impl Transaction {
    const NEW: Self = Self {
        text: Vec::new(),
        marks: Vec::new(),
        begun: Vec::new(),
        columns: 0..0,
        unrecorded_in: None,
        is_committing: false,
    };

    fn roll_back(&mut self, subid: SubId) {
        while let Some(mark) = self.marks.pop_if(|mark| mark.subid >= subid) {
            self.text.truncate(mark.offset);
        }
        self.begun.clear();
        self.columns = 0..0;
        self.unrecorded_in = self.unrecorded_in.filter(|&first| first < subid);
    }

    /// Adds all of these or none, and returns whether it did.
    fn append(&mut self, subid: SubId, pieces: &[&[u8]]) -> bool {
        let (offset, length) = (self.text.len(), pieces.iter().map(|piece| piece.len()).sum());
        let is_marked = self.marks.last().is_some_and(|mark| mark.subid == subid);
        let reserve = if pieces == [UNRECORDED] { 0 } else { UNRECORDED.len() };
        let fits = offset + length + reserve <= definitions::LONGEST
            && memory::try_reserve(|| self.text.try_reserve(length)).is_ok()
            && (is_marked || self.marks.try_push(Mark { subid, offset }).is_ok());
        if fits {
            pieces.iter().for_each(|piece| self.text.extend_from_slice(piece));
        } else {
            self.unrecorded_in.get_or_insert(subid);
        }
        fits
    }
}

const UNRECORDED: &[u8] = b"{\"unrecorded\":true}\n";

static TRANSACTION: Local<Transaction> = Local::new(Transaction::NEW);

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::ObjectDropped { .. } | Event::TruncateNames(_) if !is_on() => note_unrecorded(),
        Event::ObjectDropped { catalog, id, column, flags } => {
            dropped(Object { catalog, id }, column, flags)
        }
        Event::StatementEnds if is_on() => truncated(),
        Event::SubtransactionAborted(subid) => TRANSACTION.with(|all| all.roll_back(subid)),
        Event::BeforeCommit => TRANSACTION.with(|all| all.is_committing = true),
        Event::TransactionOver => TRANSACTION.with(|all| *all = Transaction::NEW),
        _ => {}
    }
}

#[inline(always)]
fn is_on() -> bool {
    keep_for().is_some() && crate::settings::enabled()
}

fn note_unrecorded() {
    let subid = xact::current_subid();
    TRANSACTION.with(|all| _ = all.unrecorded_in.get_or_insert(subid));
}

fn append(pieces: &[&[u8]]) {
    let subid = xact::current_subid();
    TRANSACTION.with(|all| all.append(subid, pieces));
}

fn dropped(part: Object, column: i32, flags: u32) {
    // Neither a concurrent drop nor an exit can keep a table.
    const CONCURRENT: u32 =
        pg_sys::PERFORM_DELETION_CONCURRENTLY | pg_sys::PERFORM_DELETION_CONCURRENT_LOCK;
    // A large object is data, like a deleted row.
    const PG_LARGEOBJECT: Oid = Oid::from_u32(2613);
    // SAFETY: reads a process-local variable.
    let is_out_of_reach = unsafe {
        pg_sys::proc_exit_inprogress
            || matches!(
                part.catalog,
                pg_sys::DatabaseRelationId | pg_sys::TableSpaceRelationId | PG_LARGEOBJECT
            )
    };
    if is_out_of_reach || flags & CONCURRENT != 0 || TRANSACTION.with(|all| all.is_committing) {
        return;
    }
    if column == 0 && TRANSACTION.with(|all| take(&mut all.begun, part)) {
        return;
    }
    // A new relation is the commonest case by far, and needs no scan.
    if part.as_relation().is_some() && !whole::is_lasting(part, column) {
        return;
    }
    let whole = if column == 0 { whole::whole_of(part) } else { part };
    if whole == part || !TRANSACTION.with(|all| all.begun.iter().rev().any(|&one| one == whole)) {
        if !whole::is_lasting(whole, 0) {
            // As by ADD CONSTRAINT ... USING INDEX. A rewrite's old TOAST table is no loss.
            if whole != part && whole.as_relation().is_none() && whole::is_lasting(part, 0) {
                add_missed(part, 0, "it had become part of something that the transaction made");
            }
            return;
        }
        record(whole, column, flags & pg_sys::PERFORM_DELETION_INTERNAL != 0);
        if whole != part {
            // If this fails it is recorded again, and the undo takes the first line.
            _ = TRANSACTION.with(|all| all.begun.try_push(whole));
        }
    }
    if whole != part {
        let [catalog, oid, of_catalog, of_oid] =
            [part.catalog, part.id, whole.catalog, whole.id].map(Oid::to_u32);
        let line = format!(
            "{{\"catalog\":{catalog},\"oid\":{oid},\"part_of\":[{of_catalog},{of_oid}]}}\n"
        );
        append(&[line.as_bytes()]);
    }
}

fn take(objects: &mut Vec<Object>, object: Object) -> bool {
    objects.iter().rposition(|&one| one == object).map(|place| objects.remove(place)).is_some()
}

fn record(object: Object, column: i32, is_internal: bool) {
    let definition = sandbox::run(|| {
        let mut definition = Definition::of(object, column);
        match object.as_relation().and_then(Class::find) {
            Some(class) if class.kind() == pg_sys::RELKIND_SEQUENCE => {
                truncation::add_position(&mut definition.json, object.id, CatalogAsOf::now())
            }
            Some(class) => truncation::note_children(&mut definition.json, &class),
            None => {}
        }
        definition.json.flag("is_internal", is_internal);
        if let Some(command) = statements::command() {
            definition.json.key("command").string(command.name().as_bytes());
        }
        definition
    });
    match definition {
        Ok(definition) => add(&definition),
        Err(why) => add_missed(object, column, &why),
    }
}

/// A line has its own columns, or says where in the text another line's begin.
fn add(Definition { json, columns, .. }: &Definition) {
    let (subid, json, columns) = (xact::current_subid(), &json.bytes[..], &columns.bytes[..]);
    TRANSACTION.with(|all| {
        if columns.is_empty() {
            all.append(subid, &[json, b"}\n"]);
        } else if all.text[all.columns.clone()] == *columns {
            let shared = format!(",\"column_list\":{}}}\n", all.columns.start);
            all.append(subid, &[json, shared.as_bytes()]);
        } else {
            const KEY: &[u8] = b",\"columns\":";
            let start = all.text.len() + json.len() + KEY.len();
            let end = format!(",\"column_list\":{start}}}\n");
            if all.append(subid, &[json, KEY, columns, end.as_bytes()]) {
                all.columns = start..start + columns.len();
            }
        }
    });
}

fn add_missed(object: Object, column: i32, why: &str) {
    let line = sandbox::run(|| {
        let mut json = Json::default();
        settings::pin(&settings::FOR_NAMES);
        object::begin(&mut json, object, column);
        object::identify(&mut json, object, column);
        // The message is UTF-8, and the database may not be.
        json.key("missed").string(why.replace(|c: char| !c.is_ascii(), "?").as_bytes());
        json
    });
    match line {
        Ok(line) => append(&[&line.bytes, b"}\n"]),
        Err(_) => note_unrecorded(),
    }
}

fn truncated() {
    TRANSACTION.with(|all| all.begun.clear());
    add_truncated(statements::truncated(), Rows::InOldStorage);
}

/// For an exclusively locked table whose rows a TRUNCATE is about to discard in place, unkept.
pub fn note_truncated_in_place(table: Oid) {
    add_truncated(vec![(table, CatalogAsOf::now())], Rows::Discarded);
}

fn add_truncated(mut tables: Vec<(Oid, CatalogAsOf)>, rows: Rows) {
    tables.retain(|&(oid, _)| whole::is_lasting(Object::relation(oid), 0));
    if tables.is_empty() {
        return;
    }
    let lines = sandbox::run(|| {
        let mut lines = Vec::new();
        settings::pin(&settings::FOR_NAMES);
        for &(oid, before) in &tables {
            truncation::add_line(&mut lines, oid, before, rows);
        }
        lines
    });
    match lines {
        Ok(lines) => append(&[&lines]),
        Err(_) => note_unrecorded(),
    }
}

/// Deals the recorded lines out to the descriptions of the committing transaction's tables.
pub struct Shares {
    text: Vec<u8>,
    dealt: usize,
}

impl Shares {
    /// So that to purge or lose one table does not cost the undo of the others, several get a copy.
    const MOST_COPIES: usize = 8;
    const BYTES_FOR_COPIES: usize = 1 << 20;

    pub fn take() -> Self {
        let subid = xact::current_subid();
        let text = TRANSACTION.with(|all| {
            let is_honest = all.unrecorded_in.is_none() || all.append(subid, &[UNRECORDED]);
            if is_honest { std::mem::take(&mut all.text) } else { Vec::new() }
        });
        Self { text, dealt: 0 }
    }

    fn pieces(&self) -> usize {
        self.text.len().div_ceil(definitions::LONGEST_PIECE)
    }

    /// For the next table. It stays the same until [`Self::note_written`].
    pub fn next_section(&self) -> Vec<u8> {
        let copies = (Self::BYTES_FOR_COPIES / self.text.len().max(1)).clamp(1, Self::MOST_COPIES);
        if self.dealt >= copies * self.pieces() {
            return Vec::new();
        }
        Whole::new(&self.text).section(self.dealt % self.pieces()).unwrap_or_default()
    }

    pub fn note_written(&mut self) {
        self.dealt += 1;
    }

    /// For a transaction that keeps tables.
    pub fn warn_if_left_over(self) {
        if self.text.is_empty() || self.dealt < self.pieces() {
            Report::new(
                "lazy_drop could not keep the definitions of what this transaction dropped",
            )
            .hint("lazy_drop.undo() will refuse, but lazy_drop.restore() can get the rows back.")
            .warn_client();
        }
    }
}
