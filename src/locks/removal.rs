//! The statements that take data away under ACCESS EXCLUSIVE, what they name, and who may run them.
//!
//! Nothing here raises an error or a notice: those are core's to give.

use std::ffi::{CStr, c_char, c_int};

use pgrx::pg_sys::{self, Node, NodeTag, ObjectType, Oid};

use crate::pg::catalog::pg_class::Class;
use crate::pg::compat;
use crate::pg::utils::list::cells;

pub enum Removal<'a> {
    /// `kinds` are the values of `relkind` that the statement accepts.
    DropRelations {
        names: Vec<RelationName<'a>>,
        kinds: &'static [u8],
        options: DropOptions,
    },
    DropSchemas {
        names: Vec<&'a CStr>,
        options: DropOptions,
    },
    /// Each name with whether its descendants go too.
    Truncate {
        names: Vec<(RelationName<'a>, bool)>,
        cascade: bool,
        restart_identity: bool,
    },
    Detach {
        parent: RelationName<'a>,
        partition: RelationName<'a>,
    },
}

#[derive(Clone, Copy)]
pub struct DropOptions {
    pub if_exists: bool,
    pub cascade: bool,
}

impl Removal<'_> {
    /// None for any other statement, for CONCURRENTLY, and for a name that core cannot parse.
    ///
    /// # Safety
    /// `node` must be a utility statement's parse tree.
    pub unsafe fn parse(node: *mut Node) -> Option<Self> {
        // SAFETY: each node is cast to the type that its tag, or the grammar, gives it.
        unsafe {
            match (*node).type_ {
                NodeTag::T_DropStmt => Self::parse_drop(&*node.cast()),
                NodeTag::T_TruncateStmt => {
                    let truncate = &*node.cast::<pg_sys::TruncateStmt>();
                    let names = cells(truncate.relations).iter().map(|cell| {
                        let name = &*cell.ptr_value.cast::<pg_sys::RangeVar>();
                        (RelationName::of(name), name.inh)
                    });
                    Some(Self::Truncate {
                        names: names.collect(),
                        cascade: truncate.behavior == pg_sys::DropBehavior::DROP_CASCADE,
                        restart_identity: truncate.restart_seqs,
                    })
                }
                NodeTag::T_AlterTableStmt => {
                    let alter = &*node.cast::<pg_sys::AlterTableStmt>();
                    let [only] = cells(alter.cmds) else { return None };
                    let command = &*only.ptr_value.cast::<pg_sys::AlterTableCmd>();
                    if command.subtype != pg_sys::AlterTableType::AT_DetachPartition {
                        return None;
                    }
                    let detach = &*command.def.cast::<pg_sys::PartitionCmd>();
                    (!detach.concurrent).then(|| Self::Detach {
                        parent: RelationName::of(&*alter.relation),
                        partition: RelationName::of(&*detach.name),
                    })
                }
                _ => None,
            }
        }
    }

    unsafe fn parse_drop(drop: &pg_sys::DropStmt) -> Option<Self> {
        let cascade = drop.behavior == pg_sys::DropBehavior::DROP_CASCADE;
        let options = DropOptions { if_exists: drop.missing_ok, cascade };
        // SAFETY: the grammar names a schema by a String, and a relation by a list of them.
        unsafe {
            let word = |cell: &pg_sys::ListCell| {
                CStr::from_ptr((*cell.ptr_value.cast::<pg_sys::String>()).sval)
            };
            let kinds: &[u8] = match drop.removeType {
                ObjectType::OBJECT_SCHEMA => {
                    let names = cells(drop.objects).iter().map(word).collect();
                    return Some(Self::DropSchemas { names, options });
                }
                ObjectType::OBJECT_TABLE => {
                    &[pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE]
                }
                ObjectType::OBJECT_INDEX if !drop.concurrent => {
                    &[pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX]
                }
                ObjectType::OBJECT_VIEW => &[pg_sys::RELKIND_VIEW],
                ObjectType::OBJECT_MATVIEW => &[pg_sys::RELKIND_MATVIEW],
                ObjectType::OBJECT_SEQUENCE => &[pg_sys::RELKIND_SEQUENCE],
                ObjectType::OBJECT_FOREIGN_TABLE => &[pg_sys::RELKIND_FOREIGN_TABLE],
                _ => return None,
            };
            let names = cells(drop.objects).iter().map(|cell| {
                let mut words = cells(cell.ptr_value.cast()).iter().rev().map(word);
                let (relation, schema, database) = (words.next()?, words.next(), words.next());
                words.next().is_none().then_some(RelationName { database, schema, relation })
            });
            Some(Self::DropRelations { names: names.collect::<Option<_>>()?, kinds, options })
        }
    }
}

pub struct RelationName<'a> {
    database: Option<&'a CStr>,
    schema: Option<&'a CStr>,
    relation: &'a CStr,
}

pub enum Lookup {
    Found(Class),
    Missing,
    /// Core will raise an error, even under IF EXISTS.
    Refused,
}

impl RelationName<'_> {
    unsafe fn of(name: &pg_sys::RangeVar) -> Self {
        // SAFETY: the caller passes the parser's node, in which only the relation is never null.
        unsafe {
            let part = |text: *mut c_char| (!text.is_null()).then(|| CStr::from_ptr(text));
            let (database, schema) = (part(name.catalogname), part(name.schemaname));
            Self { database, schema, relation: CStr::from_ptr(name.relname) }
        }
    }

    /// Looks where `RangeVarGetRelidExtended` does. System catalogs are left to core.
    pub fn look_up(&self) -> Lookup {
        let relation = self.relation.as_ptr();
        // SAFETY: look-ups by C string, in a transaction.
        unsafe {
            let current = pg_sys::MyDatabaseId;
            if self
                .database
                .is_some_and(|db| pg_sys::get_database_oid(db.as_ptr(), true) != current)
            {
                return Lookup::Refused;
            }
            let id = match &self.schema {
                None => pg_sys::RelnameGetRelid(relation),
                Some(schema) => match pg_sys::LookupNamespaceNoError(schema.as_ptr()) {
                    Oid::INVALID => return Lookup::Missing,
                    schema if !compat::may_use_schema(pg_sys::GetUserId(), schema) => {
                        return Lookup::Refused;
                    }
                    schema => pg_sys::get_relname_relid(relation, schema),
                },
            };
            match Class::find(id) {
                None => Lookup::Missing,
                Some(class) if class.is_system() => Lookup::Refused,
                Some(class) => Lookup::Found(class),
            }
        }
    }
}

pub fn find_schema(name: &CStr) -> Option<Oid> {
    // SAFETY: a look-up by C string, in a transaction.
    Some(unsafe { pg_sys::get_namespace_oid(name.as_ptr(), true) })
        .filter(|&oid| oid != Oid::INVALID)
}

/// Core's own checks of ownership raise an error if the object is gone.
pub fn user_owns_schema(schema: Oid) -> bool {
    // SAFETY: the caller is in a transaction, and the row is read before its release.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::NAMESPACEOID as c_int;
        let Some(row) = pg_sys::SearchSysCache1(cache, schema.into()).as_mut() else {
            return false;
        };
        let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_namespace>(row)).nspowner;
        pg_sys::ReleaseSysCache(row);
        pg_sys::has_privs_of_role(pg_sys::GetUserId(), owner)
    }
}

impl Class {
    fn is_system(&self) -> bool {
        // SAFETY: core only reads the row.
        unsafe { pg_sys::IsSystemClass(self.row().oid, std::ptr::from_ref(self.row()).cast_mut()) }
    }

    pub fn user_owns(&self) -> bool {
        // SAFETY: the caller is in a transaction.
        unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), self.row().relowner) }
    }

    /// The test of `RangeVarCallbackForDropRelation`.
    pub fn user_may_drop(&self) -> bool {
        self.user_owns() || user_owns_schema(self.row().relnamespace)
    }

    /// The test of `truncate_check_perms`.
    pub fn user_may_truncate(&self) -> bool {
        let (right, mut is_gone) = (pg_sys::ACL_TRUNCATE as _, false);
        // SAFETY: the caller is in a transaction.
        let result = unsafe {
            pg_sys::pg_class_aclcheck_ext(self.row().oid, pg_sys::GetUserId(), right, &mut is_gone)
        };
        result == pg_sys::AclResult::ACLCHECK_OK
    }
}

/// Whether `EventTriggerDDLCommandStart` would call a function for this statement.
///
/// # Safety
/// `node` must be a utility statement's parse tree.
pub unsafe fn fires_start_trigger(node: *mut Node) -> bool {
    #[repr(C)]
    struct EventTriggerCacheItem {
        function: Oid,
        enabled: u8,
        tags: *mut pg_sys::Bitmapset,
    }
    const DDL_COMMAND_START: c_int = 0;
    unsafe extern "C-unwind" {
        fn EventCacheLookup(event: c_int) -> *mut pg_sys::List;
    }
    // SAFETY: the cache's list is read before anything can invalidate it, and so is the setting's
    // text, which is null before 17.
    unsafe {
        if (*node).type_ == NodeTag::T_TruncateStmt {
            return false;
        }
        let triggers = pg_sys::ffi::pg_guard_ffi_boundary(|| EventCacheLookup(DDL_COMMAND_START));
        let not_firing = match pg_sys::SessionReplicationRole as u32 {
            pg_sys::SESSION_REPLICATION_ROLE_REPLICA => pg_sys::TRIGGER_FIRES_ON_ORIGIN,
            _ => pg_sys::TRIGGER_FIRES_ON_REPLICA,
        };
        let matches = cells(triggers).iter().any(|cell| {
            let EventTriggerCacheItem { enabled, tags, .. } = *cell.ptr_value.cast();
            enabled != not_firing
                && (tags.is_null()
                    || pg_sys::bms_is_member(pg_sys::CreateCommandTag(node) as _, tags))
        });
        matches && {
            let switch = pg_sys::GetConfigOption(c"event_triggers".as_ptr(), true, false);
            switch.is_null() || CStr::from_ptr(switch) != c"off"
        }
    }
}
