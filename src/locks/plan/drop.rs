//! The locks of DROP on the objects that it names.

use std::ffi::CStr;

use pgrx::pg_sys::{self, DropStmt, ObjectType};

use super::deletion;
use super::set::Plan;
use crate::locks::catalog::dependency::Address;
use crate::locks::catalog::names::{Lookup, RelationName, find_schema};
use crate::locks::catalog::{part, rights};
use crate::locks::fallible;
use crate::locks::statement::nodes;
use crate::pg::catalog::pg_class::{Class, table_of_index};
use crate::pg::catalog::pg_inherits::{partition_parent, with_inheritors};
use crate::pg::storage::lmgr::{LockMode, Object};

pub fn objects(plan: &mut Plan, statement: &DropStmt) -> Option<()> {
    let named = match statement.removeType {
        ObjectType::OBJECT_SCHEMA => schemas(plan, statement)?,
        kind if part::KINDS.contains(&kind) => parts(plan, statement)?,
        _ => relations(plan, statement)?,
    };
    deletion::of_named(plan, &named, statement.behavior)
}

/// `RemoveRelations`.
fn relations(plan: &mut Plan, statement: &DropStmt) -> Option<Vec<Address>> {
    let mut named = Vec::new();
    // SAFETY: the grammar names each relation by a list of strings.
    for name in unsafe { nodes(statement.objects).map(|list| RelationName::from_list(list)) } {
        let class = match name?.look_up() {
            Lookup::Found(class) if may_drop(&class, statement.removeType) => class,
            Lookup::Missing if statement.missing_ok => continue,
            _ => return None,
        };
        let table = table_of_index(&class);
        plan.add_exclusive(table);
        plan.add_exclusive(partition_parent(&class));
        plan.add_exclusive([class.id()]);
        if class.kind() == pg_sys::RELKIND_PARTITIONED_INDEX {
            plan.add_exclusive(with_inheritors(table?));
        }
        fallible::push(&mut named, Object::relation(class.id()).into());
    }
    Some(named)
}

/// `RangeVarCallbackForDropRelation`.
fn may_drop(class: &Class, named_as: ObjectType::Type) -> bool {
    let object_type = match class.kind() {
        pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE => ObjectType::OBJECT_TABLE,
        pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX => ObjectType::OBJECT_INDEX,
        pg_sys::RELKIND_VIEW => ObjectType::OBJECT_VIEW,
        pg_sys::RELKIND_MATVIEW => ObjectType::OBJECT_MATVIEW,
        pg_sys::RELKIND_SEQUENCE => ObjectType::OBJECT_SEQUENCE,
        pg_sys::RELKIND_FOREIGN_TABLE => ObjectType::OBJECT_FOREIGN_TABLE,
        _ => return false,
    };
    object_type == named_as
        && (rights::owns(class) || rights::owns_schema(class.row().relnamespace))
}

/// `RemoveObjects`, for a trigger, rule or policy. The grammar allows only one in a statement.
fn parts(plan: &mut Plan, statement: &DropStmt) -> Option<Vec<Address>> {
    // SAFETY: the grammar names it by a list of strings.
    let (table, name) = unsafe { RelationName::with_part(nodes(statement.objects).next()?)? };
    let table = table.find().filter(rights::owns)?;
    plan.add_relations([table.id()], LockMode::AccessShare);
    Some(vec![part::find(statement.removeType, table.id(), name)?.into()])
}

/// `RemoveObjects`.
fn schemas(plan: &mut Plan, statement: &DropStmt) -> Option<Vec<Address>> {
    let mut named = Vec::new();
    // SAFETY: the grammar names each schema by a string.
    let names =
        unsafe { nodes::<pg_sys::String>(statement.objects).map(|name| CStr::from_ptr(name.sval)) };
    for name in names {
        let schema = match find_schema(name) {
            Some(id) if rights::owns_schema(id) => {
                Object { catalog: pg_sys::NamespaceRelationId, id }
            }
            None if statement.missing_ok => continue,
            _ => return None,
        };
        plan.add(schema, LockMode::AccessExclusive);
        fallible::push(&mut named, schema.into());
    }
    Some(named)
}
