//! Finding the relations and schemas that a statement names.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, Oid, RangeVar};

use crate::pg::catalog::pg_class::Class;
use crate::pg::utils::list::cells;
use crate::pg::utils::miscinit;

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

/// # Safety
/// `text` must be null, or a C string that lives for `'a`.
pub unsafe fn identifier<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: by the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// `list` must be a list of `String` nodes that lives for `'a`.
unsafe fn words_backwards<'a>(list: *const pg_sys::List) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: by the caller's promise.
    unsafe {
        let cells = cells(list.cast_mut()).iter().rev();
        cells.map(|cell| CStr::from_ptr((*cell.ptr_value.cast::<pg_sys::String>()).sval))
    }
}

impl<'a> RelationName<'a> {
    /// # Safety
    /// `name` must be a node of a parse tree that lives for `'a`.
    pub unsafe fn of(name: *const RangeVar) -> Self {
        // SAFETY: by the caller's promise. The relation's own name is never null.
        unsafe {
            Self {
                database: identifier((*name).catalogname),
                schema: identifier((*name).schemaname),
                relation: CStr::from_ptr((*name).relname),
            }
        }
    }

    /// `makeRangeVarFromNameList`. None if there are too many dots.
    ///
    /// # Safety
    /// `list` must be a list of `String` nodes that lives for `'a`.
    pub unsafe fn from_list(list: *const pg_sys::List) -> Option<Self> {
        // SAFETY: by the caller's promise.
        Self::from_words(unsafe { words_backwards(list) })
    }

    /// Splits the name of a trigger, rule or policy into its relation's name and its own.
    ///
    /// # Safety
    /// As for [`Self::from_list`].
    pub unsafe fn with_part(list: *const pg_sys::List) -> Option<(Self, &'a CStr)> {
        // SAFETY: by the caller's promise.
        let mut words = unsafe { words_backwards(list) };
        let part = words.next()?;
        Some((Self::from_words(words)?, part))
    }

    fn from_words(mut words: impl Iterator<Item = &'a CStr>) -> Option<Self> {
        let (relation, schema, database) = (words.next()?, words.next(), words.next());
        words.next().is_none().then_some(Self { database, schema, relation })
    }

    fn is_in_other_database(&self) -> bool {
        // SAFETY: a look-up by C string, in a transaction.
        self.database.is_some_and(|name| unsafe {
            let current = pg_sys::MyDatabaseId;
            pg_sys::get_database_oid(name.as_ptr(), true) != current
        })
    }

    /// Looks where `RangeVarGetRelidExtended` does. System catalogs are left to core.
    pub fn look_up(&self) -> Lookup {
        if self.is_in_other_database() {
            return Lookup::Refused;
        }
        // SAFETY: look-ups by C string, in a transaction.
        let id = unsafe {
            match self.schema.map(|name| pg_sys::LookupNamespaceNoError(name.as_ptr())) {
                None => pg_sys::RelnameGetRelid(self.relation.as_ptr()),
                Some(Oid::INVALID) => return Lookup::Missing,
                Some(schema) if !miscinit::may_use_schema(pg_sys::GetUserId(), schema) => {
                    return Lookup::Refused;
                }
                Some(schema) => pg_sys::get_relname_relid(self.relation.as_ptr(), schema),
            }
        };
        match Class::find(id) {
            None => Lookup::Missing,
            Some(class) if is_system(&class) => Lookup::Refused,
            Some(class) => Lookup::Found(class),
        }
    }

    pub fn find(&self) -> Option<Class> {
        match self.look_up() {
            Lookup::Found(class) => Some(class),
            Lookup::Missing | Lookup::Refused => None,
        }
    }

    /// The schema in which `RangeVarGetCreationNamespace` would put a permanent relation.
    pub fn creation_schema(&self) -> Option<Oid> {
        if self.is_in_other_database() {
            return None;
        }
        match self.schema {
            Some(name) => find_schema(name),
            // SAFETY: core returns a new list of OIDs.
            None => unsafe {
                cells(pg_sys::fetch_search_path(false)).first().map(|cell| cell.oid_value)
            },
        }
    }

    pub fn exists_in(&self, schema: Oid) -> bool {
        // SAFETY: a look-up by C string, in a transaction.
        unsafe { pg_sys::get_relname_relid(self.relation.as_ptr(), schema) != Oid::INVALID }
    }
}

pub fn is_system(class: &Class) -> bool {
    // SAFETY: core only reads the row.
    unsafe { pg_sys::IsSystemClass(class.id(), std::ptr::from_ref(class.row()).cast_mut()) }
}

pub fn find_schema(name: &CStr) -> Option<Oid> {
    // SAFETY: a look-up by C string, in a transaction.
    let schema = unsafe { pg_sys::get_namespace_oid(name.as_ptr(), true) };
    (schema != Oid::INVALID).then_some(schema)
}
