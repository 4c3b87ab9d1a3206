//! The utility statements that are running, one inside the other.

use memory::{TryCollect, TryPush};
use pgrx::pg_sys::Oid;

use super::event::Event;
use crate::pg::access::xact::{self, SubId};
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::utility::{Command, Statement};
use crate::pg::utils::local::Local;
use crate::pg::utils::mcxt::OrRaise;

struct Frame {
    statement: Statement,
    /// None for a step that core takes as part of the statement around it.
    command: Option<Command>,
    in_function: bool,
    subid: SubId,
    /// The tables whose storage a TRUNCATE replaces, and when it named them.
    truncated: Vec<(Oid, CatalogAsOf)>,
}

static STACK: Local<Vec<Frame>> = Local::new(Vec::new());
static ENDING_BLOCK: Local<bool> = Local::new(false);

/// Returns the depth to go back to when the statement ends.
pub fn push(statement: Statement, command: Option<Command>, in_function: bool) -> usize {
    let frame = Frame {
        statement,
        command,
        in_function,
        subid: xact::current_subid(),
        truncated: Vec::new(),
    };
    STACK.with(|stack| stack.try_push(frame).map(|()| stack.len() - 1)).or_raise()
}

pub fn pop_to(depth: usize) {
    STACK.with(|stack| stack.truncate(depth));
}

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::StatementBegins(Statement::EndBlock) => note_end_of_block(),
        Event::TransactionOver => ENDING_BLOCK.with(|ending| *ending = false),
        Event::Aborted => pop_to(0),
        Event::SubtransactionAborted(subid) => {
            STACK.with(|stack| while stack.pop_if(|frame| frame.subid >= subid).is_some() {})
        }
        _ => {}
    }
}

#[inline(always)]
pub fn note_end_of_block() {
    // A block that has failed is over already.
    if xact::is_in_progress() {
        ENDING_BLOCK.with(|ending| *ending = true);
    }
}

pub fn innermost() -> Option<Statement> {
    STACK.with(|stack| stack.last().map(|frame| frame.statement))
}

pub fn add_truncated(table: Oid) {
    let entry = (table, CatalogAsOf::now());
    STACK
        .with(|stack| stack.last_mut().map_or(Ok(()), |frame| frame.truncated.try_push(entry)))
        .or_raise();
}

pub fn truncated() -> Vec<(Oid, CatalogAsOf)> {
    let copy = |frame: &Frame| frame.truncated.iter().copied().try_collect_vec();
    STACK.with(|stack| stack.last().map_or(Ok(Vec::new()), copy)).or_raise()
}

/// The innermost statement that a user wrote.
pub fn command() -> Option<Command> {
    STACK.with(|stack| stack.iter().rev().find_map(|frame| frame.command))
}

pub fn is_in_function() -> bool {
    STACK.with(|stack| stack.iter().any(|frame| frame.in_function))
}

pub fn is_outermost() -> bool {
    STACK.with(|stack| stack.len() == 1)
}

/// Whether this is a deferred trigger or a holdable cursor that COMMIT or PREPARE runs.
pub fn is_ending_block() -> bool {
    ENDING_BLOCK.with(|ending| *ending)
}
