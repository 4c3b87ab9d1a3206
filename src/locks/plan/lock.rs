//! The locks of LOCK TABLE.

use pgrx::pg_sys::{self, LockStmt, Oid, RangeVar};

use super::set::Plan;
use crate::locks::catalog::names::{RelationName, is_system};
use crate::locks::catalog::{rights, view};
use crate::locks::compat;
use crate::locks::statement::nodes;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::lmgr::{LockMode, Object};

const KINDS: [u8; 3] =
    [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE, pg_sys::RELKIND_VIEW];

/// `LockTableCommand`.
pub fn tables(plan: &mut Plan, statement: &LockStmt) -> Option<()> {
    let mode = LockMode::from_core(statement.mode)?;
    // SAFETY: the grammar names each table by a RangeVar.
    for name in unsafe { nodes::<RangeVar>(statement.relations) } {
        // SAFETY: as above.
        let class = unsafe { RelationName::of(name) }.find()?;
        add(plan, &class, mode, name.inh, rights::current_user())?;
    }
    Some(())
}

/// `role` is the one that needs a right to the relation. Its descendants need none.
fn add(plan: &mut Plan, class: &Class, mode: LockMode, recurse: bool, role: Oid) -> Option<()> {
    if !KINDS.contains(&class.kind()) || !rights::has_any(role, class, compat::rights_to_lock(mode))
    {
        return None;
    }
    let is_new = plan.add(Object::relation(class.id()), mode);
    if class.kind() == pg_sys::RELKIND_VIEW {
        // Views can refer to each other in a circle.
        if is_new {
            add_relations_of_view(plan, class, mode)?;
        }
    } else if recurse {
        plan.add_descendants(class, mode);
    }
    Some(())
}

/// `LockViewRecurse`.
fn add_relations_of_view(plan: &mut Plan, view: &Class, mode: LockMode) -> Option<()> {
    // SAFETY: only compares addresses, and raises an error if the stack is too deep.
    unsafe { pg_sys::check_stack_depth() };
    let role = if view::has_security_invoker(view.id()) {
        rights::current_user()
    } else {
        view.row().relowner
    };
    for entry in view::range_table(view.id()) {
        if KINDS.contains(&(entry.relkind as u8)) && entry.relid != view.id() {
            let class = Class::find(entry.relid).filter(|class| !is_system(class))?;
            add(plan, &class, mode, entry.inh, role)?;
        }
    }
    Some(())
}
