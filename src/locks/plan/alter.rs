//! The locks of ALTER TABLE, and of the other statements that share its node, such as ALTER INDEX.
//!
//! Where it depends on the details whether a command recurses to the table's children, they are
//! left to core.

use std::ffi::CStr;

use pgrx::pg_sys::{
    self, AlterTableCmd, AlterTableStmt, AlterTableType, ConstrType, NodeTag, ObjectType, Oid,
};

use super::set::Plan;
use super::{attach, deletion, detach};
use crate::locks::catalog::column::Column;
use crate::locks::catalog::constraint::{Constraint, foreign_keys_on};
use crate::locks::catalog::dependency::Address;
use crate::locks::catalog::names::{RelationName, identifier};
use crate::locks::catalog::rights;
use crate::locks::compat;
use crate::locks::fallible;
use crate::locks::statement::nodes;
use crate::pg::catalog::indexing::INHERITS_BY_PARENT;
use crate::pg::catalog::pg_class::Class;
use crate::pg::catalog::pg_inherits::with_inheritors;
use crate::pg::storage::lmgr::LockMode;

/// `RangeVarCallbackForAlterRelation`.
pub fn may_alter(class: &Class, named_as: ObjectType::Type) -> bool {
    let kind = class.kind();
    let is_right_kind = match named_as {
        ObjectType::OBJECT_SEQUENCE => kind == pg_sys::RELKIND_SEQUENCE,
        ObjectType::OBJECT_VIEW => kind == pg_sys::RELKIND_VIEW,
        ObjectType::OBJECT_MATVIEW => kind == pg_sys::RELKIND_MATVIEW,
        ObjectType::OBJECT_FOREIGN_TABLE => kind == pg_sys::RELKIND_FOREIGN_TABLE,
        ObjectType::OBJECT_TYPE => kind == pg_sys::RELKIND_COMPOSITE_TYPE,
        ObjectType::OBJECT_INDEX => is_index(class),
        _ => kind != pg_sys::RELKIND_COMPOSITE_TYPE,
    };
    is_right_kind && rights::owns(class)
}

pub fn is_index(class: &Class) -> bool {
    [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&class.kind())
}

/// `AlterTableLookupRelation` and `ATController`.
pub fn table(plan: &mut Plan, statement: &AlterTableStmt) -> Option<()> {
    // SAFETY: the statement has a name and a list of commands, which core only reads.
    let (name, recurse, commands, level) = unsafe {
        (
            RelationName::of(statement.relation),
            (*statement.relation).inh,
            nodes::<AlterTableCmd>(statement.cmds),
            pg_sys::AlterTableGetLockLevel(statement.cmds),
        )
    };
    let table = name.find().filter(|class| may_alter(class, statement.objtype))?;
    let mode = LockMode::from_core(level)?;
    plan.add_relations([table.id()], mode);
    // The children of a partitioned index are indexes, and no command here recurses to those.
    if is_index(&table) {
        return None;
    }
    let alter = Alter { table, mode, recurse };
    for command in commands.clone() {
        alter.add_command(plan, command)?;
    }
    // Core adds foreign keys after it has built the indexes, and before it checks any row.
    if commands.clone().any(may_build_an_index) {
        plan.scan_begins();
    }
    for constraint in commands.flat_map(constraints_of) {
        if constraint.contype == ConstrType::CONSTR_FOREIGN {
            add_referenced_table(plan, constraint)?;
        }
        alter.spread_constraint(plan, constraint);
    }
    Some(())
}

struct Alter {
    table: Class,
    mode: LockMode,
    /// False under ONLY.
    recurse: bool,
}

impl Alter {
    /// `ATPrepCmd` and `ATExecCmd`.
    #[allow(non_upper_case_globals)]
    fn add_command(&self, plan: &mut Plan, command: &AlterTableCmd) -> Option<()> {
        use AlterTableType::*;
        // SAFETY: a command's name is a C string or null.
        let name = unsafe { identifier(command.name) };
        let column = || Column::find(self.table.id(), name?);
        // SAFETY: used only for the commands whose `def` is a PartitionCmd.
        let partition =
            || unsafe { RelationName::of((*command.def.cast::<pg_sys::PartitionCmd>()).name) };
        match command.subtype {
            AT_AttachPartition => attach::existing_table(plan, &self.table, &partition())?,
            AT_DetachPartition => detach::partition(plan, &self.table, &partition())?,
            AT_AddColumn => {
                // SAFETY: this command's `def` is a ColumnDef, which has a name.
                let name =
                    unsafe { CStr::from_ptr((*command.def.cast::<pg_sys::ColumnDef>()).colname) };
                // Core skips or refuses the command. Its REFERENCES must not be planned either.
                if Column::find(self.table.id(), name).is_some() {
                    return None;
                }
                self.add_descendants(plan);
            }
            AT_DropColumn => match column() {
                Some(column) if !column.is_inherited => self.drop_column(plan, command, name?)?,
                None if command.missing_ok => {}
                _ => return None,
            },
            AT_DropConstraint => self.drop_constraint(plan, command, name?)?,
            AT_AlterColumnType => {
                let address = Address::column(self.table.id(), column()?.number);
                self.add_descendants(plan);
                // `ATPostAlterTypeCleanup` drops the column's foreign keys, and adds them again.
                deletion::of_parts(plan, foreign_keys_on(address).iter().map(|key| key.constraint));
            }
            AT_SetNotNull if !column()?.is_not_null => self.add_descendants(plan),
            AT_DropNotNull if column()?.is_not_null => self.add_descendants(plan),
            AT_ColumnDefault | AT_DropExpression | AT_SetStatistics | AT_SetStorage => {
                self.add_descendants(plan);
            }
            AT_AddConstraint
                if compat::ADD_CONSTRAINT_LOCKS_DESCENDANTS
                    || constraints_of(command).any(|key| self.spreads_not_null(key)) =>
            {
                self.add_descendants(plan);
            }
            other if Some(other) == compat::AT_SET_EXPRESSION => self.add_descendants(plan),
            AT_AddInherit => {
                // SAFETY: this command's `def` is the parent's name.
                let parent = unsafe { RelationName::of(command.def.cast()) }.find();
                let parent = parent.filter(rights::owns)?;
                plan.add_relations([parent.id()], LockMode::ShareUpdateExclusive);
            }
            _ => {}
        }
        Some(())
    }

    fn add_descendants(&self, plan: &mut Plan) {
        if self.recurse {
            plan.add_descendants(&self.table, self.mode);
        }
    }

    fn is_partitioned(&self) -> bool {
        self.table.kind() == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    /// Whether it is a primary key for which `ATPrepSetNotNull` visits the descendants.
    fn spreads_not_null(&self, constraint: &pg_sys::Constraint) -> bool {
        // SAFETY: the grammar names each column of a key by a string.
        let names = unsafe {
            nodes::<pg_sys::String>(constraint.keys).map(|name| CStr::from_ptr(name.sval))
        };
        let mut columns = names.filter_map(|name| Column::find(self.table.id(), name));
        constraint.contype == ConstrType::CONSTR_PRIMARY
            && columns.any(|column| !column.is_not_null || !self.is_partitioned())
    }

    /// The descendants that get a copy of a new constraint. Children by plain inheritance get only
    /// a CHECK. `DefineIndex` leaves each partition open to readers.
    fn spread_constraint(&self, plan: &mut Plan, constraint: &pg_sys::Constraint) {
        match constraint.contype {
            ConstrType::CONSTR_CHECK if !constraint.is_no_inherit => self.add_descendants(plan),
            ConstrType::CONSTR_FOREIGN if self.is_partitioned() => self.add_descendants(plan),
            _ if has_index(constraint) && self.is_partitioned() && self.recurse => {
                plan.add_descendants(&self.table, LockMode::Share);
            }
            _ => {}
        }
    }

    /// Core locks these even under ONLY, to mark what they had inherited as their own.
    fn add_children(&self, plan: &mut Plan) {
        if self.table.row().relhassubclass {
            let children = INHERITS_BY_PARENT.scan([self.table.id()], |row| row.oid(c"inhrelid"));
            plan.add_relations(children, self.mode);
        }
    }

    /// `ATExecDropColumn`.
    fn drop_column(&self, plan: &mut Plan, command: &AlterTableCmd, name: &CStr) -> Option<()> {
        self.add_children(plan);
        let tables = if self.is_partitioned() && self.recurse {
            with_inheritors(self.table.id())
        } else {
            vec![self.table.id()]
        };
        let address = |table: Oid| Some(Address::column(table, Column::find(table, name)?.number));
        let columns = fallible::collect(tables.into_iter().filter_map(address));
        deletion::of_named(plan, &columns, command.behavior)
    }

    /// `ATExecDropConstraint`.
    fn drop_constraint(&self, plan: &mut Plan, command: &AlterTableCmd, name: &CStr) -> Option<()> {
        // `ATCheckPartitionsNotInUse`, which does not heed ONLY.
        plan.add_with_partitions(&self.table, self.mode);
        let constraint = match Constraint::find(self.table.id(), name) {
            Some(constraint) if !constraint.is_inherited => constraint,
            None if command.missing_ok => return Some(()),
            _ => return None,
        };
        plan.add_exclusive(constraint.referenced);
        deletion::of_named(plan, &[constraint.object.into()], command.behavior)?;
        if constraint.is_inheritable {
            self.add_children(plan);
        }
        Some(())
    }
}

/// The constraints that a command adds, alone or with a new column.
fn constraints_of(command: &AlterTableCmd) -> impl Iterator<Item = &pg_sys::Constraint> {
    // SAFETY: `def` is cast to the type that the command, or its tag, gives it.
    unsafe {
        let of_column = match command.subtype {
            AlterTableType::AT_AddColumn => (*command.def.cast::<pg_sys::ColumnDef>()).constraints,
            _ => std::ptr::null_mut(),
        };
        let is_alone = command.subtype == AlterTableType::AT_AddConstraint
            && (*command.def).type_ == NodeTag::T_Constraint;
        nodes(of_column).chain(is_alone.then(|| &*command.def.cast()))
    }
}

fn has_index(constraint: &pg_sys::Constraint) -> bool {
    use ConstrType::{CONSTR_EXCLUSION, CONSTR_PRIMARY, CONSTR_UNIQUE};
    [CONSTR_PRIMARY, CONSTR_UNIQUE, CONSTR_EXCLUSION].contains(&constraint.contype)
}

fn may_build_an_index(command: &AlterTableCmd) -> bool {
    command.subtype == AlterTableType::AT_AlterColumnType || constraints_of(command).any(has_index)
}

/// `ATAddForeignKeyConstraint`.
fn add_referenced_table(plan: &mut Plan, key: &pg_sys::Constraint) -> Option<()> {
    // SAFETY: a foreign key names the table that it refers to.
    let table = unsafe { RelationName::of(key.pktable) }.find()?;
    if !rights::has_any(rights::current_user(), &table, pg_sys::ACL_REFERENCES as _) {
        return None;
    }
    plan.add_with_partitions(&table, LockMode::ShareRowExclusive);
    Some(())
}
