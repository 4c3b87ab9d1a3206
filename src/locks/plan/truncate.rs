//! The locks of TRUNCATE.

use pgrx::pg_sys::{self, DropBehavior, Oid, RangeVar, TruncateStmt};

use super::set::Plan;
use crate::locks::catalog::dependency::{indexes_of, owned_sequences};
use crate::locks::catalog::names::RelationName;
use crate::locks::catalog::rights;
use crate::locks::fallible;
use crate::locks::statement::nodes;
use crate::pg::catalog::pg_class::{self, Class};
use crate::pg::catalog::pg_inherits::with_inheritors;

const KINDS: [u8; 3] =
    [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE, pg_sys::RELKIND_FOREIGN_TABLE];

/// `ExecuteTruncate` and `ExecuteTruncateGuts`.
pub fn tables(plan: &mut Plan, statement: &TruncateStmt) -> Option<()> {
    let mut tables = Vec::new();
    // SAFETY: the grammar names each table by a RangeVar.
    for name in unsafe { nodes::<RangeVar>(statement.relations) } {
        // SAFETY: as above.
        let class = unsafe { RelationName::of(name) }.find()?;
        let (id, kind, has_children) = (class.id(), class.kind(), class.row().relhassubclass);
        add_checked(plan, &mut tables, class)?;
        if !name.inh && kind == pg_sys::RELKIND_PARTITIONED_TABLE {
            return None;
        }
        if name.inh && has_children {
            // These need no right of their own.
            let descendants = with_inheritors(id).into_iter().skip(1).filter_map(Class::find);
            for class in descendants.filter(|class| !is_others_temporary(class)) {
                plan.add_exclusive([class.id()]);
                fallible::push(&mut tables, class);
            }
        }
    }
    let cascade = statement.behavior == DropBehavior::DROP_CASCADE;
    if cascade {
        add_referencing(plan, &mut tables)?;
    }
    if statement.restart_seqs {
        // `heap_truncate_check_FKs` refuses before any sequence is locked.
        let may_refuse = !cascade && tables.iter().any(Class::may_have_triggers);
        if may_refuse && !referencing(&tables).is_empty() {
            return None;
        }
        for sequence in tables.iter().flat_map(|table| owned_sequences(table.id())) {
            Class::find(sequence).filter(rights::owns)?;
            plan.add_exclusive([sequence]);
        }
    }
    for table in tables.iter().filter(|table| table.kind() == pg_sys::RELKIND_RELATION) {
        plan.add_exclusive(table.toast_table());
        if table.may_have_indexes() {
            plan.add_exclusive(indexes_of(table.id()));
        }
        if let Some(toast_table) = table.toast_table() {
            plan.add_exclusive(indexes_of(toast_table));
        }
    }
    Some(())
}

/// The tables that CASCADE reaches through foreign keys.
fn add_referencing(plan: &mut Plan, tables: &mut Vec<Class>) -> Option<()> {
    loop {
        let found = referencing(tables);
        if found.is_empty() {
            return Some(());
        }
        for table in found {
            add_checked(plan, tables, Class::find(table)?)?;
        }
    }
}

/// `truncate_check_rel` and `truncate_check_perms`.
fn add_checked(plan: &mut Plan, tables: &mut Vec<Class>, class: Class) -> Option<()> {
    let has_right = rights::has_any(rights::current_user(), &class, pg_sys::ACL_TRUNCATE as _);
    if !KINDS.contains(&class.kind()) || !has_right || is_others_temporary(&class) {
        return None;
    }
    plan.add_exclusive([class.id()]);
    fallible::push(tables, class);
    Some(())
}

fn is_others_temporary(class: &Class) -> bool {
    class.is_temporary() && !class.is_my_temporary()
}

fn referencing(tables: &[Class]) -> Vec<Oid> {
    pg_class::referencing(&fallible::collect(tables.iter().map(Class::id)))
}
