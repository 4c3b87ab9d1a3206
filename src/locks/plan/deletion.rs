//! The locks of `performMultipleDeletions`: on everything that goes with an object, and on the tables
//! that lose a part by it.

use pgrx::pg_sys::DropBehavior;
use rustc_hash::FxHashSet;

use super::set::Plan;
use crate::locks::catalog::dependency::{self, Address};
use crate::locks::fallible;
use crate::pg::catalog::pg_class::{Class, table_of_index};
use crate::pg::catalog::pg_inherits::{default_partition, partition_parent};
use crate::pg::storage::lmgr::{LockMode, Object};

/// For the objects that a user has named.
pub fn of_named(plan: &mut Plan, named: &[Address], behavior: DropBehavior::Type) -> Option<()> {
    let mut walk = Walk::default();
    for &address in named {
        if address.is_pinned() {
            return None;
        }
        let owners = if walk.has_reached(address) { Vec::new() } else { address.owners() };
        if owners.is_empty() {
            walk.start_at(plan, address);
        } else if !owners.iter().any(|owner| named.contains(owner)) {
            return None;
        }
    }
    // `reportDependentObjects` refuses before anything is removed.
    if behavior != DropBehavior::DROP_CASCADE && walk.needs_cascade() {
        return None;
    }
    walk.add_removals(plan);
    Some(())
}

/// For objects whose dependency on their owner core deletes first.
pub fn of_parts(plan: &mut Plan, parts: impl IntoIterator<Item = Object>) {
    let mut walk = Walk::default();
    for part in parts {
        walk.start_at(plan, part.into());
    }
    walk.add_removals(plan);
}

/// `findDependentObjects`.
#[derive(Default)]
struct Walk {
    order: Vec<Address>,
    reached: FxHashSet<Address>,
    /// Those of them to which there is a way that takes no CASCADE.
    automatic: FxHashSet<Address>,
}

/// An object whose own dependencies are yet to be followed.
struct Pending {
    address: Address,
    /// Whether the object that it is a part of, if any, is known to be dropped too.
    owner_goes: bool,
}

impl Walk {
    fn has_reached(&self, address: Address) -> bool {
        self.reached.contains(&address) || self.goes_with_its_table(address)
    }

    fn goes_with_its_table(&self, address: Address) -> bool {
        address.is_column() && self.reached.contains(&address.object().into())
    }

    /// Returns whether the address is new.
    fn reach(&mut self, plan: &mut Plan, address: Address, needs_cascade: bool) -> bool {
        if !needs_cascade {
            fallible::insert(&mut self.automatic, address);
        }
        let is_new = !self.has_reached(address);
        if is_new {
            fallible::insert(&mut self.reached, address);
            fallible::push(&mut self.order, address);
            plan.add(address.object(), LockMode::AccessExclusive);
        }
        is_new
    }

    fn start_at(&mut self, plan: &mut Plan, start: Address) {
        let mut pending = Vec::new();
        if self.reach(plan, start, false) {
            fallible::push(&mut pending, Pending { address: start, owner_goes: true });
        }
        while let Some(Pending { address, owner_goes }) = pending.pop() {
            // A part takes its owner with it, as a view's rule does the view.
            let owners = if owner_goes { Vec::new() } else { address.owners() };
            for owner in owners {
                if self.reach(plan, owner, true) {
                    fallible::push(&mut pending, Pending { address: owner, owner_goes: false });
                }
            }
            for row in address.dependents() {
                if self.reach(plan, row.dependent, row.needs_cascade()) {
                    let next = Pending { address: row.dependent, owner_goes: row.is_ownership() };
                    fallible::push(&mut pending, next);
                }
            }
        }
    }

    fn needs_cascade(&self) -> bool {
        self.reached.difference(&self.automatic).any(|&address| !self.goes_with_its_table(address))
    }

    /// `doDeletion`. Core removes an object after those that depend on it.
    fn add_removals(&self, plan: &mut Plan) {
        for address in self.order.iter().rev().filter(|address| !address.is_column()) {
            let object = address.object();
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
    if let Some(table) = table_of_index(class) {
        plan.add_exclusive([table]);
    } else if let Some(parent) = partition_parent(class) {
        plan.add_exclusive([parent]);
        plan.add_exclusive(default_partition(parent));
    }
}
