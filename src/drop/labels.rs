//! What the storage that a transaction touches is called, noted while the catalogs can still tell.

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::event::Event;
use crate::label::{Cause, Label};
use crate::pg::Locator;
use crate::pg::catalog::Class;
use crate::pg::local::Local;
use crate::pg::relation::Relation;
use crate::pg::utility::{Command, Statement};
use crate::{settings, statements};

struct Labels {
    by_storage: FxHashMap<Locator, Label>,
    /// The last statement that may have dropped storage without a label.
    last_rebuild: Option<Command>,
}

static LABELS: Local<Labels> =
    Local::new(Labels { by_storage: FxHashMap::with_hasher(FxBuildHasher), last_rebuild: None });

#[inline(always)]
pub fn on(event: Event) {
    match event {
        Event::RelationCreated(relation) => note(Class::of_new(relation).as_slice(), None),
        Event::RelationDropped(relation) => {
            note(Class::find(relation).as_slice(), statements::command())
        }
        Event::StatementBegins(
            Statement::Truncate | Statement::AlterSequence | Statement::Rebuild,
        ) => LABELS.with(|labels| labels.last_rebuild = statements::command()),
        // No catalog may be read yet, so these labels wait until the statement ends.
        Event::TruncateNames(table) => {
            let relation = Relation::open_if_exclusively_locked(table);
            if !relation.is_some_and(|relation| relation.is_truncated_in_place()) {
                statements::add_truncated(table);
            }
        }
        Event::StatementEnds => {
            for (table, before) in statements::take_truncated() {
                note(&before.table_with_dependents(table), Some(Command::TRUNCATE));
            }
        }
        Event::TransactionOver => clear(),
        _ => {}
    }
}

/// `dropped_by` is None for new relations, which become graves only if they are replaced or undone.
fn note(relations: &[Class], dropped_by: Option<Command>) {
    let cause = dropped_by.map_or(Cause::Unknown, Cause::Statement);
    for (locator, relation) in relations.iter().filter_map(|class| Some((class.locator()?, class)))
    {
        // More graves than this are never handed over.
        if LABELS.with(|labels| labels.by_storage.len()) < 2 * settings::max_graves() {
            let label = Label { cause, name: Some(relation.qualified_name()) };
            LABELS.with(|labels| labels.by_storage.insert(locator, label));
        }
    }
}

pub fn find(locator: Locator, committed: bool) -> Label {
    let running = statements::command();
    LABELS.with(|labels| {
        let mut label = labels.by_storage.get(&locator).copied().unwrap_or(Label::NONE);
        if !committed {
            label.cause = Cause::Statement(Command::ROLLBACK);
        } else if let (Cause::Unknown, Some(command)) =
            (label.cause, labels.last_rebuild.or(running))
        {
            label.cause = Cause::Statement(command);
        }
        label
    })
}

fn clear() {
    LABELS.with(|labels| {
        labels.last_rebuild = None;
        if !labels.by_storage.is_empty() {
            labels.by_storage.clear();
            labels.by_storage.shrink_to(16);
        }
    });
}
