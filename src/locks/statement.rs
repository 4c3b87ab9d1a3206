//! The statements that `max_lock_stall` covers.

use std::ffi::CStr;

use pgrx::pg_sys::{self, AlterTableType, Node, NodeTag, ObjectType};

use super::catalog::part;
use super::reason::Reason;
use crate::pg::access::xact;
use crate::pg::utils::list::cells;

/// Each refers to the parser's own node.
#[derive(Clone, Copy)]
pub enum Statement<'a> {
    Drop(&'a pg_sys::DropStmt),
    Truncate(&'a pg_sys::TruncateStmt),
    Lock(&'a pg_sys::LockStmt),
    AlterTable(&'a pg_sys::AlterTableStmt),
    Rename(&'a pg_sys::RenameStmt),
    SetSchema(&'a pg_sys::AlterObjectSchemaStmt),
    CreatePartition(&'a pg_sys::CreateStmt),
    Refresh(&'a pg_sys::RefreshMatViewStmt),
    Reindex(&'a pg_sys::ReindexStmt),
    Cluster(&'a pg_sys::ClusterStmt),
}

/// The members of a list in a parse tree.
///
/// # Safety
/// `list` must be null or a list of `T`, and must live for `'a`.
pub unsafe fn nodes<'a, T: 'a>(list: *mut pg_sys::List) -> impl Iterator<Item = &'a T> + Clone {
    // SAFETY: by the caller's promise.
    unsafe { cells(list).iter().map(|cell| &*cell.ptr_value.cast::<T>()) }
}

impl Statement<'_> {
    /// Reads no catalog, and raises no error.
    ///
    /// # Safety
    /// `node` must be a utility statement's parse tree, which outlives the result.
    pub unsafe fn parse(node: *mut Node) -> Result<Self, Reason> {
        // SAFETY: each node is cast to the type that its tag, or the grammar, gives it.
        unsafe {
            let statement = match (*node).type_ {
                NodeTag::T_DropStmt => Self::Drop(&*node.cast()),
                NodeTag::T_TruncateStmt => Self::Truncate(&*node.cast()),
                NodeTag::T_LockStmt => Self::Lock(&*node.cast()),
                NodeTag::T_AlterTableStmt => Self::AlterTable(&*node.cast()),
                NodeTag::T_RenameStmt => Self::Rename(&*node.cast()),
                NodeTag::T_AlterObjectSchemaStmt => Self::SetSchema(&*node.cast()),
                // The second begins with the fields of the first.
                NodeTag::T_CreateStmt | NodeTag::T_CreateForeignTableStmt => {
                    Self::CreatePartition(&*node.cast())
                }
                NodeTag::T_RefreshMatViewStmt => Self::Refresh(&*node.cast()),
                NodeTag::T_ReindexStmt => Self::Reindex(&*node.cast()),
                NodeTag::T_ClusterStmt => Self::Cluster(&*node.cast()),
                NodeTag::T_IndexStmt if (*node.cast::<pg_sys::IndexStmt>()).concurrent => {
                    return Err(Reason::Concurrently);
                }
                _ => return Err(Reason::NotCovered),
            };
            if statement.is_concurrent() {
                Err(Reason::Concurrently)
            } else if statement.is_covered_form() {
                Ok(statement)
            } else {
                Err(Reason::NotCovered)
            }
        }
    }

    /// Such a statement commits between its steps, and would lose what was taken for it.
    fn is_concurrent(self) -> bool {
        // SAFETY: the lists and nodes have the types that the grammar gives them.
        unsafe {
            match self {
                Self::Drop(drop) => drop.concurrent,
                Self::Reindex(reindex) => nodes::<pg_sys::DefElem>(reindex.params).any(|option| {
                    CStr::from_ptr(option.defname) == c"concurrently" && !is_off(option)
                }),
                Self::AlterTable(alter) => {
                    nodes::<pg_sys::AlterTableCmd>(alter.cmds).any(|command| {
                        match command.subtype {
                            AlterTableType::AT_DetachPartition => {
                                (*command.def.cast::<pg_sys::PartitionCmd>()).concurrent
                            }
                            AlterTableType::AT_DetachPartitionFinalize => true,
                            _ => false,
                        }
                    })
                }
                _ => false,
            }
        }
    }

    fn is_covered_form(self) -> bool {
        match self {
            Self::Drop(drop) => {
                drop.removeType == ObjectType::OBJECT_SCHEMA
                    || is_relation(drop.removeType)
                    || part::KINDS.contains(&drop.removeType)
            }
            Self::Lock(lock) => !lock.nowait,
            Self::Rename(rename) => {
                is_relation(rename.renameType)
                    || [ObjectType::OBJECT_COLUMN, ObjectType::OBJECT_TABCONSTRAINT]
                        .contains(&rename.renameType)
            }
            Self::SetSchema(set) => is_relation(set.objectType),
            Self::CreatePartition(create) => !create.partbound.is_null(),
            Self::Reindex(reindex) => {
                reindex.kind == pg_sys::ReindexObjectType::REINDEX_OBJECT_INDEX
            }
            Self::Cluster(cluster) => !cluster.relation.is_null(),
            Self::Truncate(_) | Self::AlterTable(_) | Self::Refresh(_) => true,
        }
    }

    /// Whether core refuses the statement here before it takes any lock. On a standby that is all
    /// but LOCK in the modes that keep no query waiting, and those are left to core too.
    pub fn is_left_to_core(self, is_top_level: bool) -> bool {
        // SAFETY: these only read the state of this process.
        let in_recovery = || xact::is_read_only() && unsafe { pg_sys::RecoveryInProgress() };
        // SAFETY: as above. This is the test of `RequireTransactionBlock`.
        let in_block = || unsafe { pg_sys::IsTransactionBlock() || pg_sys::IsSubTransaction() };
        match self {
            Self::Lock(_) => in_recovery() || is_top_level && !in_block(),
            Self::Reindex(_) | Self::Cluster(_) => in_recovery(),
            _ => xact::is_read_only(),
        }
    }
}

/// The values that `defGetBoolean` reads as false.
fn is_off(option: &pg_sys::DefElem) -> bool {
    // SAFETY: the value is null, or is cast to the type that its tag names.
    unsafe {
        match option.arg.as_ref().map(|value| value.type_) {
            Some(NodeTag::T_Integer) => (*option.arg.cast::<pg_sys::Integer>()).ival == 0,
            Some(NodeTag::T_String) => {
                let word = CStr::from_ptr((*option.arg.cast::<pg_sys::String>()).sval).to_bytes();
                word.eq_ignore_ascii_case(b"false") || word.eq_ignore_ascii_case(b"off")
            }
            _ => false,
        }
    }
}

fn is_relation(object: ObjectType::Type) -> bool {
    use ObjectType::*;
    matches!(
        object,
        OBJECT_TABLE
            | OBJECT_INDEX
            | OBJECT_VIEW
            | OBJECT_MATVIEW
            | OBJECT_SEQUENCE
            | OBJECT_FOREIGN_TABLE
    )
}
