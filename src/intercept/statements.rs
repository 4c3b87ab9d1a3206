//! The utility statements that are running, one inside the other.

use pgrx::pg_sys::{self, Oid};

use crate::pg::catalog::Class;
use crate::pg::former::Moment;
use crate::pg::local::Local;
use crate::pg::transaction::{self, SubId};
use crate::pg::utility::{Command, Statement};

struct Frame {
    statement: Statement,
    /// None for a step that core takes as part of the statement around it.
    command: Option<Command>,
    subid: SubId,
    /// The tables whose storage a TRUNCATE replaces, and when it named them.
    truncated: Vec<(Oid, Moment)>,
}

static STACK: Local<Vec<Frame>> = Local::new(Vec::new());

/// Returns the depth to go back to when the statement ends.
pub fn push(statement: Statement, command: Option<Command>) -> usize {
    let frame =
        Frame { statement, command, subid: transaction::current_subid(), truncated: Vec::new() };
    STACK.with(|stack| {
        stack.push(frame);
        stack.len() - 1
    })
}

pub fn pop_to(depth: usize) {
    STACK.with(|stack| stack.truncate(depth));
}

/// Pops the statements that an error in the given subtransaction has ended.
pub fn pop_subtransaction(subid: SubId) {
    STACK.with(|stack| while stack.pop_if(|frame| frame.subid >= subid).is_some() {});
}

pub fn innermost() -> Option<Statement> {
    STACK.with(|stack| stack.last().map(|frame| frame.statement))
}

pub fn add_truncated(table: Oid) {
    let entry = (table, Moment::now());
    STACK.with(|stack| stack.last_mut().map(|frame| frame.truncated.push(entry)));
}

pub fn take_truncated() -> Vec<(Oid, Moment)> {
    let take = |frame: &mut Frame| std::mem::take(&mut frame.truncated);
    STACK.with(|stack| stack.last_mut().map(take).unwrap_or_default())
}

/// The innermost statement that a user wrote.
pub fn command() -> Option<Command> {
    STACK.with(|stack| stack.iter().rev().find_map(|frame| frame.command))
}

/// Whether a new relation is the table of a running `CREATE ... ON COMMIT DELETE ROWS`. A table
/// that a trigger or function makes meanwhile has a statement of its own.
pub fn asked_to_delete_rows_of(new: &Class) -> bool {
    new.is_temporary()
        && [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE].contains(&new.kind())
        && matches!(innermost(), Some(Statement::CreateDeleteRowsTable(name)) if name == new.name())
}

pub fn is_outermost() -> bool {
    STACK.with(|stack| stack.len() == 1)
}
