//! The locks that core will take for a statement, on the catalogs as they are now.
//!
//! Each planner follows the function of core that it names. It returns None where core would raise
//! an error, or where the user has no right to the next relation. The plan then holds the locks
//! that come before that point, since core would wait for those first.
//!
//! A lock may be taken beforehand only if core takes it before its first scan, and only in core's
//! mode. Anything more would keep queries waiting that stock lets through.

mod alter;
mod attach;
mod deletion;
mod detach;
mod drop;
mod lock;
mod rebuild;
mod rename;
mod set;
mod truncate;

pub use self::set::Plan;
use super::statement::Statement;

pub fn of(statement: Statement) -> Plan {
    let mut plan = Plan::default();
    // Whether a planner came to the end makes no difference to the locks that it has found.
    let _: Option<()> = match statement {
        Statement::Drop(statement) => drop::objects(&mut plan, statement),
        Statement::Truncate(statement) => truncate::tables(&mut plan, statement),
        Statement::Lock(statement) => lock::tables(&mut plan, statement),
        Statement::AlterTable(statement) => alter::table(&mut plan, statement),
        Statement::Rename(statement) => rename::rename(&mut plan, statement),
        Statement::SetSchema(statement) => rename::set_schema(&mut plan, statement),
        Statement::CreatePartition(statement) => attach::new_partition(&mut plan, statement),
        Statement::Refresh(statement) => rebuild::refresh(&mut plan, statement),
        Statement::Reindex(statement) => rebuild::reindex(&mut plan, statement),
        Statement::Cluster(statement) => rebuild::cluster(&mut plan, statement),
    };
    plan
}
