//! The locks that core will take for a statement, on the catalogs as they are now.
//!
//! Each planner follows the function of core that it names. It returns None where core would raise
//! an error, or where the user has no right to the next relation. The plan then holds the locks
//! that come before that point, since core would wait for those first.

mod deletion;
mod detach;
mod drop;
mod set;
mod truncate;

pub use self::set::Plan;
use super::removal::Removal;

pub fn of(removal: &Removal) -> Plan {
    let mut plan = Plan::default();
    match *removal {
        Removal::DropRelations { ref names, kinds, options } => {
            drop::relations(&mut plan, names, kinds, options)
        }
        Removal::DropSchemas { ref names, options } => drop::schemas(&mut plan, names, options),
        Removal::Truncate { ref names, cascade, restart_identity } => {
            truncate::tables(&mut plan, names, cascade, restart_identity)
        }
        Removal::Detach { ref parent, ref partition } => {
            detach::partition(&mut plan, parent, partition)
        }
    };
    plan
}
