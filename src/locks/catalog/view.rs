//! What a view reads, and with whose rights. This comes from the catalogs, since the relation cache
//! may be used only under a lock.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_sys::SysCacheIdentifier::{RELOID, RULERELNAME};
use pgrx::pg_sys::{self, Datum, List, Node, NodeTag, Oid, RangeTblEntry};

use crate::pg::utils::elog::guarded;
use crate::pg::utils::list::cells;

/// `Anum_pg_rewrite_ev_action`.
const EV_ACTION: i16 = 8;

/// The range table entries of the view's query and of all its subqueries. They live in the current
/// memory context.
pub fn range_table<'a>(view: Oid) -> impl Iterator<Item = &'a RangeTblEntry> {
    let mut entries: *mut List = null_mut();
    // SAFETY: the rule's text is copied before its row is released. It is a list of queries, and
    // `collect` is given what it expects.
    unsafe {
        let (cache, name) = (RULERELNAME as c_int, Datum::from(c"_RETURN".as_ptr()));
        if let Some(row) = pg_sys::SearchSysCache2(cache, view.into(), name).as_mut() {
            let action = pg_sys::SysCacheGetAttr(cache, row, EV_ACTION, &mut false);
            let text = pg_sys::text_to_cstring(action.cast_mut_ptr());
            pg_sys::ReleaseSysCache(row);
            let queries = pg_sys::stringToNode(text).cast();
            pg_sys::expression_tree_walker(queries, Some(collect), (&raw mut entries).cast());
        }
        cells(entries).iter().map(|cell| &*cell.ptr_value.cast())
    }
}

unsafe extern "C-unwind" fn collect(node: *mut Node, entries: *mut c_void) -> bool {
    // SAFETY: core's walkers call this directly, with a node or null, and with the list's address.
    unsafe {
        guarded(|| {
            if node.is_null() || (*node).type_ != NodeTag::T_Query {
                return pg_sys::expression_tree_walker(node, Some(collect), entries);
            }
            let (query, list) = (node.cast::<pg_sys::Query>(), entries.cast::<*mut List>());
            *list = pg_sys::list_concat(*list, (*query).rtable);
            let flags = pg_sys::QTW_IGNORE_JOINALIASES as c_int;
            pg_sys::query_tree_walker(query, Some(collect), entries, flags)
        })
    }
}

/// `RelationHasSecurityInvoker`.
pub fn has_security_invoker(view: Oid) -> bool {
    // SAFETY: the options are parsed before their row is released.
    unsafe {
        let Some(row) = pg_sys::SearchSysCache1(RELOID as c_int, view.into()).as_mut() else {
            return false;
        };
        let (column, mut is_null) = (pg_sys::Anum_pg_class_reloptions as i16, false);
        let options = pg_sys::SysCacheGetAttr(RELOID as c_int, row, column, &mut is_null);
        let parsed = if is_null { null_mut() } else { pg_sys::view_reloptions(options, false) };
        pg_sys::ReleaseSysCache(row);
        parsed.cast::<pg_sys::ViewOptions>().as_ref().is_some_and(|view| view.security_invoker)
    }
}
