//! What lazy_drop needs to know of a utility statement's parse tree.

use std::ffi::CStr;

use pgrx::pg_sys::{self, CommandTag, Node, NodeTag};

use super::catalog::name::Name;
use super::utils::list::cells;

/// The kind of a statement, as in its completion message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Command(u16);

impl Command {
    pub const ROLLBACK: Self = Self(CommandTag::CMDTAG_ROLLBACK as u16);
    pub const DROP_DATABASE: Self = Self(CommandTag::CMDTAG_DROP_DATABASE as u16);
    pub const TRUNCATE: Self = Self(CommandTag::CMDTAG_TRUNCATE_TABLE as u16);

    /// # Safety
    /// `statement` must be a utility statement's parse tree.
    pub unsafe fn of(statement: *mut Node) -> Self {
        // SAFETY: by the caller's promise.
        Self(unsafe { pg_sys::CreateCommandTag(statement) } as u16)
    }

    pub fn name(self) -> &'static str {
        // SAFETY: the tag is core's, and names an entry of its static table.
        unsafe { CStr::from_ptr(pg_sys::GetCommandTagName(self.0.into())) }
            .to_str()
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
pub enum Statement {
    Truncate,
    AlterSequence,
    /// May replace storage without naming the relation to any hook, as REINDEX does.
    Rebuild,
    /// RENAME or SET SCHEMA.
    Rename,
    CreateDeleteRowsTable(Name),
    CreateDatabaseByFileCopy,
    /// COMMIT or PREPARE TRANSACTION, whose work is done only after the statement has returned.
    EndBlock,
    /// COMMIT PREPARED or ROLLBACK PREPARED.
    FinishPrepared,
    MoveDatabase {
        name: Name,
        to: Name,
    },
    Other,
}

impl Statement {
    /// # Safety
    /// `node` must be a utility statement's parse tree.
    pub unsafe fn classify(node: *mut Node) -> Self {
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            match (*node).type_ {
                NodeTag::T_TruncateStmt => Self::Truncate,
                NodeTag::T_AlterSeqStmt => Self::AlterSequence,
                NodeTag::T_RenameStmt | NodeTag::T_AlterObjectSchemaStmt => Self::Rename,
                NodeTag::T_TransactionStmt => {
                    use pg_sys::TransactionStmtKind::*;
                    match (*node.cast::<pg_sys::TransactionStmt>()).kind {
                        TRANS_STMT_COMMIT_PREPARED | TRANS_STMT_ROLLBACK_PREPARED => {
                            Self::FinishPrepared
                        }
                        TRANS_STMT_COMMIT | TRANS_STMT_PREPARE => Self::EndBlock,
                        _ => Self::Other,
                    }
                }
                NodeTag::T_ReindexStmt | NodeTag::T_AlterTableStmt => Self::Rebuild,
                NodeTag::T_VacuumStmt | NodeTag::T_ClusterStmt | NodeTag::T_RefreshMatViewStmt => {
                    Self::Rebuild
                }
                NodeTag::T_CreateStmt => {
                    let create = &*node.cast::<pg_sys::CreateStmt>();
                    Self::create(create.relation, create.oncommit)
                }
                NodeTag::T_CreateTableAsStmt => {
                    let into = &*(*node.cast::<pg_sys::CreateTableAsStmt>()).into;
                    Self::create(into.rel, into.onCommit)
                }
                NodeTag::T_ExplainStmt => {
                    Self::classify((*node.cast::<pg_sys::ExplainStmt>()).query)
                }
                NodeTag::T_Query => {
                    let inner = (*node.cast::<pg_sys::Query>()).utilityStmt;
                    if inner.is_null() { Self::Other } else { Self::classify(inner) }
                }
                NodeTag::T_CreatedbStmt => {
                    match option((*node.cast::<pg_sys::CreatedbStmt>()).options, c"strategy") {
                        Some(strategy) if strategy.bytes().eq_ignore_ascii_case(b"file_copy") => {
                            Self::CreateDatabaseByFileCopy
                        }
                        _ => Self::Other,
                    }
                }
                NodeTag::T_AlterDatabaseStmt => {
                    let alter = &*node.cast::<pg_sys::AlterDatabaseStmt>();
                    // Core refuses a move beside other options.
                    match option(alter.options, c"tablespace") {
                        Some(to) if cells(alter.options).len() == 1 => {
                            Self::MoveDatabase { name: Name::copy(alter.dbname), to }
                        }
                        _ => Self::Other,
                    }
                }
                _ => Self::Other,
            }
        }
    }

    unsafe fn create(table: *mut pg_sys::RangeVar, action: pg_sys::OnCommitAction::Type) -> Self {
        if action != pg_sys::OnCommitAction::ONCOMMIT_DELETE_ROWS {
            return Self::Other;
        }
        // SAFETY: the caller passes the name of the table to create, which is never missing.
        Self::CreateDeleteRowsTable(unsafe { Name::copy((*table).relname) })
    }
}

pub enum BlockStatement {
    Begin,
    Commit,
}

impl BlockStatement {
    /// # Safety
    /// `node` must be a utility statement's parse tree.
    #[inline(always)]
    pub unsafe fn of(node: *mut Node) -> Option<Self> {
        use pg_sys::TransactionStmtKind::{TRANS_STMT_BEGIN, TRANS_STMT_COMMIT, TRANS_STMT_START};
        // SAFETY: the node is cast to the type that its tag names.
        unsafe {
            if (*node).type_ != NodeTag::T_TransactionStmt {
                return None;
            }
            match (*node.cast::<pg_sys::TransactionStmt>()).kind {
                TRANS_STMT_BEGIN | TRANS_STMT_START => Some(Self::Begin),
                TRANS_STMT_COMMIT => Some(Self::Commit),
                _ => None,
            }
        }
    }
}

/// Whether the statement can give a sequence new storage. `AlterSequence`, `ResetSequence` and
/// `SequenceChangePersistence` do that without `CheckTableNotInUse`.
///
/// # Safety
/// `node` must be a utility statement's parse tree.
pub unsafe fn may_replace_a_sequence(node: *mut Node) -> bool {
    use pg_sys::AlterTableType::{AT_SetLogged, AT_SetUnLogged};
    // SAFETY: each node is cast to the type that its tag, or its parent, names.
    unsafe {
        match (*node).type_ {
            NodeTag::T_AlterSeqStmt => true,
            NodeTag::T_TruncateStmt => (*node.cast::<pg_sys::TruncateStmt>()).restart_seqs,
            NodeTag::T_AlterTableStmt => {
                cells((*node.cast::<pg_sys::AlterTableStmt>()).cmds).iter().any(|cell| {
                    [AT_SetLogged, AT_SetUnLogged]
                        .contains(&(*cell.ptr_value.cast::<pg_sys::AlterTableCmd>()).subtype)
                })
            }
            _ => false,
        }
    }
}

/// The value of an option that is given as a word or a string.
unsafe fn option(options: *mut pg_sys::List, name: &CStr) -> Option<Name> {
    // SAFETY: the caller passes a list of DefElem; a value is read as a string only if it is one.
    unsafe {
        let mut options =
            cells(options).iter().map(|cell| &*cell.ptr_value.cast::<pg_sys::DefElem>());
        let value = options.find(|option| CStr::from_ptr(option.defname) == name)?.arg;
        (value.as_ref()?.type_ == NodeTag::T_String)
            .then(|| Name::copy((*value.cast::<pg_sys::String>()).sval))
    }
}
