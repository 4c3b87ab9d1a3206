//! What the storage that a transaction touches is called, noted while the catalogs can still tell.

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::statements;
use crate::graveyard::grave::{Cause, Label};
use crate::pg::Locator;
use crate::pg::catalog::Class;
use crate::pg::local::Local;
use crate::pg::utility::Command;
use crate::settings;

struct Labels {
    by_storage: FxHashMap<Locator, Label>,
    /// The last statement that may have dropped storage without a label.
    last_rebuild: Option<Command>,
}

static LABELS: Local<Labels> =
    Local::new(Labels { by_storage: FxHashMap::with_hasher(FxBuildHasher), last_rebuild: None });

/// `dropped_by` is None for new relations, which become graves only if they are replaced or undone.
pub fn note(relations: &[Class], dropped_by: Option<Command>) {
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

pub fn note_rebuild() {
    let command = statements::command();
    LABELS.with(|labels| labels.last_rebuild = command);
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

pub fn clear() {
    LABELS.with(|labels| {
        labels.last_rebuild = None;
        if !labels.by_storage.is_empty() {
            labels.by_storage.clear();
            labels.by_storage.shrink_to(16);
        }
    });
}
