//! The locks of TRUNCATE.

use pgrx::pg_sys::{self, Oid};

use super::set::Plan;
use crate::locks::dependency::{indexes_of, owned_sequences};
use crate::locks::removal::{Lookup, RelationName};
use crate::pg::catalog::pg_class::{self, Class};
use crate::pg::catalog::pg_inherits::with_inheritors;

const KINDS: [u8; 3] =
    [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE, pg_sys::RELKIND_FOREIGN_TABLE];

/// `ExecuteTruncate` and `ExecuteTruncateGuts`.
pub fn tables(
    plan: &mut Plan,
    names: &[(RelationName, bool)],
    cascade: bool,
    restart_identity: bool,
) -> Option<()> {
    let mut tables = Vec::new();
    for (name, with_descendants) in names {
        let Lookup::Found(class) = name.look_up() else { return None };
        let (id, kind) = (class.id(), class.kind());
        add_checked(plan, &mut tables, class)?;
        if *with_descendants {
            // These need no right of their own.
            let descendants = with_inheritors(id).into_iter().skip(1).filter_map(Class::find);
            for class in descendants.filter(|class| !is_others_temporary(class)) {
                plan.add_exclusive([class.id()]);
                tables.push(class);
            }
        } else if kind == pg_sys::RELKIND_PARTITIONED_TABLE {
            return None;
        }
    }
    if cascade {
        while let referencing @ [_, ..] = &referencing(&tables)[..] {
            for &table in referencing {
                add_checked(plan, &mut tables, Class::find(table)?)?;
            }
        }
    }
    if restart_identity {
        // `heap_truncate_check_FKs` refuses before any sequence is locked.
        let may_refuse = !cascade && tables.iter().any(Class::may_have_triggers);
        if may_refuse && !referencing(&tables).is_empty() {
            return None;
        }
        for sequence in tables.iter().flat_map(|table| owned_sequences(table.id())) {
            Class::find(sequence).filter(Class::user_owns)?;
            plan.add_exclusive([sequence]);
        }
    }
    for table in tables.iter().filter(|table| table.kind() == pg_sys::RELKIND_RELATION) {
        plan.add_exclusive(table.toast_table());
        let indexed = table.may_have_indexes().then(|| table.id());
        plan.add_exclusive(indexed.into_iter().chain(table.toast_table()).flat_map(indexes_of));
    }
    Some(())
}

fn add_checked(plan: &mut Plan, tables: &mut Vec<Class>, class: Class) -> Option<()> {
    if !KINDS.contains(&class.kind()) || !class.user_may_truncate() || is_others_temporary(&class) {
        return None;
    }
    plan.add_exclusive([class.id()]);
    tables.push(class);
    Some(())
}

fn is_others_temporary(class: &Class) -> bool {
    class.is_temporary() && !class.is_my_temporary()
}

fn referencing(tables: &[Class]) -> Vec<Oid> {
    pg_class::referencing(&tables.iter().map(Class::id).collect::<Vec<_>>())
}
