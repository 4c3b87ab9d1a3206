//! The locks of RENAME and SET SCHEMA.

use std::ffi::CStr;

use pgrx::pg_sys::{AlterObjectSchemaStmt, ObjectType, RenameStmt};

use super::alter::{is_index, may_alter};
use super::set::Plan;
use crate::locks::catalog::constraint::Constraint;
use crate::locks::catalog::dependency::owned_sequences;
use crate::locks::catalog::names::{RelationName, find_schema};
use crate::locks::catalog::rights;
use crate::locks::compat::may_create_in_schema;
use crate::pg::catalog::pg_class::Class;
use crate::pg::storage::lmgr::LockMode;

pub fn rename(plan: &mut Plan, statement: &RenameStmt) -> Option<()> {
    // SAFETY: each of the forms that come here names a relation.
    let class = unsafe { RelationName::of(statement.relation) }.find()?;
    match statement.renameType {
        ObjectType::OBJECT_COLUMN | ObjectType::OBJECT_TABCONSTRAINT => {
            part(plan, statement, &class)
        }
        named_as => relation(plan, named_as, &class),
    }
}

/// `RenameRelation`. ALTER INDEX renames any relation, but takes its weaker lock only on an index.
fn relation(plan: &mut Plan, named_as: ObjectType::Type, class: &Class) -> Option<()> {
    let (checked_as, mode) = match named_as {
        ObjectType::OBJECT_INDEX if is_index(class) => (named_as, LockMode::ShareUpdateExclusive),
        ObjectType::OBJECT_INDEX => (ObjectType::OBJECT_TABLE, LockMode::AccessExclusive),
        _ => (named_as, LockMode::AccessExclusive),
    };
    if !may_alter(class, checked_as) || !may_create_in_schema(class.row().relnamespace) {
        return None;
    }
    plan.add_relations([class.id()], mode);
    Some(())
}

/// `renameatt` and `RenameConstraint`.
fn part(plan: &mut Plan, statement: &RenameStmt, table: &Class) -> Option<()> {
    if !rights::owns(table) {
        return None;
    }
    plan.add_exclusive([table.id()]);
    // SAFETY: these forms name a relation, and a column or constraint of it.
    let (recurse, name) = unsafe { ((*statement.relation).inh, CStr::from_ptr(statement.subname)) };
    if !recurse || !table.row().relhassubclass || is_index(table) {
        return Some(());
    }
    if statement.renameType == ObjectType::OBJECT_COLUMN
        || Constraint::find(table.id(), name)?.is_inheritable
    {
        plan.add_descendants(table, LockMode::AccessExclusive);
    }
    Some(())
}

/// `AlterTableNamespace`. A table takes its sequences with it.
pub fn set_schema(plan: &mut Plan, statement: &AlterObjectSchemaStmt) -> Option<()> {
    // SAFETY: each of the forms that come here names a relation and a schema.
    let (name, schema) =
        unsafe { (RelationName::of(statement.relation), CStr::from_ptr(statement.newschema)) };
    let class =
        name.find().filter(|class| may_alter(class, statement.objectType) && !is_index(class))?;
    plan.add_exclusive([class.id()]);
    if !may_create_in_schema(find_schema(schema)?) {
        return None;
    }
    plan.add_exclusive(owned_sequences(class.id()));
    Some(())
}
