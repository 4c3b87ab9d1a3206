//! Overriding a heap's access method in the relation cache, for a truncation in place.
//!
//! `heap_truncate_one_rel` leaves the heap to its access method, and then truncates the indexes by
//! itself, unless it finds none. So an override replaces the method and hides the indexes. Both changes
//! are private to this process, and core undoes them whenever it rebuilds the entry.

use std::sync::OnceLock;

use pgrx::pg_sys::{self, TableAmRoutine};

use crate::pg::access::relation::Relation;

/// A heap with storage that this transaction made. Core keeps the cache entry of such a one at its
/// address until it is dropped, or until the (sub)transaction that made the storage ends.
#[derive(Clone, Copy)]
pub struct TableAmOverride(pg_sys::Relation);

impl TableAmOverride {
    pub fn of(relation: &Relation) -> Option<Self> {
        (relation.is_heap() && relation.has_new_storage()).then_some(Self(relation.0))
    }

    /// Gives the heap a copy of its method that truncates with `truncate`, which is the same function
    /// in every call. Some scans refuse such a table, because they tell a heap by its method's address.
    ///
    /// # Safety
    /// The entry must still be cached, and [`Self::end`] must follow while it is.
    pub unsafe fn begin(self, truncate: unsafe extern "C-unwind" fn(pg_sys::Relation)) {
        static METHOD: OnceLock<TableAmRoutine> = OnceLock::new();
        // SAFETY: by the caller's promise. The method differs from the heap's in one function.
        unsafe {
            (*self.0).rd_tableam = METHOD.get_or_init(|| TableAmRoutine {
                relation_nontransactional_truncate: Some(truncate),
                ..pg_sys::GetHeapamTableAmRoutine().read()
            });
        }
    }

    /// Takes back [`Self::begin`] as core calls the method with `entry`.
    ///
    /// # Safety
    /// `entry` must be the argument of such a call, which is still running.
    pub unsafe fn resume_as_heap(entry: pg_sys::Relation) -> (Self, Relation) {
        // SAFETY: the entry is open, and the `Relation` gets a reference of its own.
        unsafe {
            (*entry).rd_tableam = pg_sys::GetHeapamTableAmRoutine();
            pg_sys::RelationIncrementReferenceCount(entry);
        }
        (Self(entry), Relation(entry))
    }

    /// Makes the heap seem to have no index. A row that was written meanwhile would be missing from
    /// them, so the entry is also invalidated: core rebuilds it before its next command runs.
    ///
    /// # Safety
    /// As for [`Self::begin`].
    pub unsafe fn hide_indexes(self) {
        // SAFETY: by the caller's promise. Core hands out only copies of this list.
        unsafe {
            if (*(*self.0).rd_rel).relhasindex {
                pg_sys::CacheInvalidateRelcache(self.0);
                pg_sys::list_free(std::mem::take(&mut (*self.0).rd_indexlist));
                (*self.0).rd_indexvalid = true;
            }
        }
    }

    /// Puts back the method, and has core look the indexes up anew. It cannot fail.
    ///
    /// # Safety
    /// The entry must still be cached.
    pub unsafe fn end(self) {
        // SAFETY: by the caller's promise. Only a statement can change a table's access method.
        unsafe {
            (*self.0).rd_tableam = pg_sys::GetHeapamTableAmRoutine();
            (*self.0).rd_indexvalid = false;
        }
    }
}
