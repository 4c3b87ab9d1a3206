//! The locks of DROP on the objects that it names.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::deletion;
use super::set::Plan;
use crate::locks::removal::{DropOptions, Lookup, RelationName, find_schema, user_owns_schema};
use crate::pg::catalog::pg_class::table_of_index;
use crate::pg::catalog::pg_inherits::{partition_parent, with_inheritors};
use crate::pg::storage::lmgr::{LockMode, Object};

/// `RemoveRelations`, with `RangeVarCallbackForDropRelation`.
pub fn relations(
    plan: &mut Plan,
    names: &[RelationName],
    kinds: &[u8],
    options: DropOptions,
) -> Option<()> {
    let mut named = Vec::new();
    for name in names {
        let class = match name.look_up() {
            Lookup::Found(class) if kinds.contains(&class.kind()) && class.user_may_drop() => class,
            Lookup::Missing if options.if_exists => continue,
            _ => return None,
        };
        let table = table_of_index(&class);
        plan.add_exclusive(table.into_iter().chain(partition_parent(&class)).chain([class.id()]));
        if class.kind() == pg_sys::RELKIND_PARTITIONED_INDEX {
            plan.add_exclusive(with_inheritors(table?));
        }
        named.push(Object::relation(class.id()));
    }
    deletion::of_named(plan, &named, options.cascade)
}

/// `RemoveObjects`.
pub fn schemas(plan: &mut Plan, names: &[&CStr], options: DropOptions) -> Option<()> {
    let mut named = Vec::new();
    for name in names {
        let schema = match find_schema(name) {
            Some(id) if user_owns_schema(id) => Object { catalog: pg_sys::NamespaceRelationId, id },
            None if options.if_exists => continue,
            _ => return None,
        };
        plan.add(schema, LockMode::AccessExclusive);
        named.push(schema);
    }
    deletion::of_named(plan, &named, options.cascade)
}
