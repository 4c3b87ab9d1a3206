//! The locks of `performMultipleDeletions`: on all that goes with some objects, and on the tables
//! that lose a part by it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::set::Plan;
use crate::locks::dependency::{self, Address};
use crate::pg::catalog::pg_class::{self, Class};
use crate::pg::catalog::pg_inherits;
use crate::pg::storage::lmgr::{LockMode, Object};

/// For the objects that a user has named.
pub fn of_named(plan: &mut Plan, named: &[Object], cascade: bool) -> Option<()> {
    let mut walk = Walk::default();
    let all: FxHashSet<_> = named.iter().map(|&object| Address::from(object)).collect();
    for address in named.iter().map(|&object| Address::from(object)) {
        if address.is_pinned() {
            return None;
        }
        let owners = if walk.has_reached(address) { Vec::new() } else { address.owners() };
        if owners.is_empty() {
            walk.start_at(plan, address);
        } else if !owners.iter().any(|owner| all.contains(owner)) {
            return None;
        }
    }
    // `reportDependentObjects` refuses before anything is removed.
    (cascade || !walk.needs_cascade()).then(|| walk.add_removals(plan))
}

/// For objects whose dependency on their owner core deletes first.
pub fn of_parts(plan: &mut Plan, parts: impl IntoIterator<Item = Object>) {
    let mut walk = Walk::default();
    parts.into_iter().for_each(|part| walk.start_at(plan, part.into()));
    walk.add_removals(plan);
}

/// `findDependentObjects`.
#[derive(Default)]
struct Walk {
    order: Vec<Address>,
    /// The value tells whether every way to that address takes CASCADE.
    reached: FxHashMap<Address, bool>,
}

impl Walk {
    fn has_reached(&self, address: Address) -> bool {
        self.reached.contains_key(&address) || self.reached.contains_key(&address.object().into())
    }

    /// Returns whether the address is new.
    fn reach(&mut self, plan: &mut Plan, address: Address, needs_cascade: bool) -> bool {
        let is_new = !self.has_reached(address);
        *self.reached.entry(address).or_insert(true) &= needs_cascade;
        if is_new {
            self.order.push(address);
            plan.add(address.object(), LockMode::AccessExclusive);
        }
        is_new
    }

    fn start_at(&mut self, plan: &mut Plan, start: Address) {
        // Each address that is yet to be followed, and whether its owner is known to go.
        let mut pending = Vec::new();
        if self.reach(plan, start, false) {
            pending.push((start, true));
        }
        while let Some((address, owner_goes)) = pending.pop() {
            // A part takes its owner with it, as a view's rule does the view.
            for owner in if owner_goes { Vec::new() } else { address.owners() } {
                if self.reach(plan, owner, true) {
                    pending.push((owner, false));
                }
            }
            for row in address.dependents() {
                if self.reach(plan, row.dependent, row.needs_cascade()) {
                    pending.push((row.dependent, row.is_ownership()));
                }
            }
        }
    }

    fn needs_cascade(&self) -> bool {
        self.reached.iter().any(|(address, &needs_cascade)| {
            let goes_with_table =
                address.is_column() && self.reached.contains_key(&address.object().into());
            needs_cascade && !goes_with_table
        })
    }

    /// `doDeletion`. Core removes an object after those that depend on it.
    fn add_removals(&self, plan: &mut Plan) {
        for object in self.order.iter().rev().filter(|at| !at.is_column()).map(|at| at.object()) {
            if let Some(class) = object.as_relation().and_then(Class::find) {
                add_relation_removal(plan, &class);
            } else if let Some((table, mode)) = dependency::table_under(object) {
                plan.add_relations([table], mode);
            }
        }
    }
}

/// `index_drop` and `heap_drop_with_catalog`.
fn add_relation_removal(plan: &mut Plan, class: &Class) {
    if let Some(table) = pg_class::table_of_index(class) {
        plan.add_exclusive([table]);
    } else if let Some(parent) = pg_inherits::partition_parent(class) {
        plan.add_exclusive([parent].into_iter().chain(pg_inherits::default_partition(parent)));
    }
}
