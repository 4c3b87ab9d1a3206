//! Which of the tables a commit must have truncated.

use memory::{TryCollect, TryPush};
use pgrx::pg_sys::Oid;
use rustc_hash::FxHashSet;

use super::registry::Suspect;
use crate::pg::access::relation::Relation;
use crate::pg::catalog::pg_class::{self, Class};
use crate::pg::storage::lmgr::LockMode;
use crate::pg::utils::mcxt::OrRaise;

/// None unless the OID is, right now, a temporary table of this connection. The catalog is asked
/// first, so that no lock is ever taken on somebody else's relation.
fn open(table: Oid) -> Option<Relation> {
    Class::find(table).filter(Class::is_my_temporary)?;
    Relation::open(table, LockMode::AccessShare).filter(Relation::is_my_temporary)
}

pub fn is_present(table: Oid) -> bool {
    open(table).is_some()
}

fn needs_truncation(suspect: &Suspect) -> bool {
    open(suspect.table).is_some_and(|table| {
        suspect.half_truncated
            || (suspect.altered && table.may_be_referenced())
            || !table.is_empty()
    })
}

/// The tables to add to those that are `listed` already. None if a table that keeps its rows refers
/// to one of them, for which core is about to raise an error.
pub fn choose(
    suspects: &[Suspect],
    listed: &[Oid],
    is_ours: impl Fn(Oid) -> bool,
) -> Option<Vec<Oid>> {
    let mut taken = FxHashSet::<Oid>::default();
    memory::try_reserve(|| taken.try_reserve(listed.len() + suspects.len())).or_raise();
    taken.extend(listed);
    let unlisted = suspects.iter().filter(|suspect| !taken.contains(&suspect.table));
    let needy = unlisted.filter(|suspect| needs_truncation(suspect));
    let mut chosen = needy.map(|suspect| suspect.table).try_collect_vec().or_raise();
    taken.extend(&chosen);

    // Core refuses to truncate a table without all the tables that refer to it.
    let may_be_referenced =
        |table: &Oid| open(*table).is_some_and(|relation| relation.may_be_referenced());
    let mut unchecked =
        taken.iter().copied().filter(may_be_referenced).try_collect_vec().or_raise();
    while !unchecked.is_empty() {
        unchecked = pg_class::referencing(&unchecked);
        memory::try_reserve(|| taken.try_reserve(unchecked.len())).or_raise();
        unchecked.retain(|&table| taken.insert(table));
        if !unchecked.iter().all(|&table| is_ours(table) && is_present(table)) {
            return None;
        }
        chosen.try_extend(unchecked.iter().copied()).or_raise();
    }
    Some(chosen)
}
