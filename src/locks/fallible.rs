//! Growing a collection whose size depends on the user's schema. Running out of memory is an ERROR
//! (invariant 8).

use std::hash::Hash;

use memory::{TryCollect, TryPush};
use rustc_hash::FxHashSet;

use crate::pg::utils::mcxt::OrRaise;

pub fn push<T>(list: &mut Vec<T>, item: T) {
    list.try_push(item).or_raise();
}

/// Returns whether the item is new.
pub fn insert<T: Eq + Hash>(set: &mut FxHashSet<T>, item: T) -> bool {
    if set.len() == set.capacity() {
        memory::try_reserve(|| set.try_reserve(1)).or_raise();
    }
    set.insert(item)
}

pub fn collect<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.try_collect_vec().or_raise()
}
