//! What the storage that a transaction touches is called, noted while the catalogs can still tell.

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::events::event::Event;
use crate::events::statements;
use crate::monitoring::label::{Cause, Label, Names};
use crate::pg::Locator;
use crate::pg::access::relation::Relation;
use crate::pg::access::xact;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::pg::catalog::pg_class::{self, Class};
use crate::pg::storage::smgr;
use crate::pg::utility::{Command, Statement};
use crate::pg::utils::local::Local;
use crate::pg::utils::miscinit;
use crate::settings;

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
        // New relations become graves only if they are replaced or undone.
        Event::RelationCreated(relation) => note(Class::of_new(relation), Cause::Unknown),
        Event::RelationDropped { relation, .. } => note(
            Class::find(relation),
            statements::command().map_or(Cause::Unknown, Cause::Statement),
        ),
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
            for (table, before) in statements::truncated() {
                let relations = before.table_with_dependents(table);
                for relation in &relations {
                    note_part(relation, &relations[0], Cause::Statement(Command::TRUNCATE));
                }
            }
        }
        Event::BeforePrepare | Event::BeforeCommit
            if LABELS.with(|labels| labels.last_rebuild.is_some()) && settings::enabled() =>
        {
            note_rebuilt()
        }
        Event::TransactionOver => clear(),
        _ => {}
    }
}

/// The old storage of REINDEX and its like passes no hook.
fn note_rebuilt() {
    for locator in smgr::pending_deletes(true) {
        if !LABELS.with(|labels| labels.by_storage.contains_key(&locator)) {
            note(CatalogAsOf::START.owner_of(locator), Cause::Unknown);
        }
    }
}

fn note(relation: Option<Class>, cause: Cause) {
    if let Some(relation) = relation.filter(|relation| relation.locator().is_some()) {
        note_part(&relation, table_of(&relation).as_ref().unwrap_or(&relation), cause);
    }
}

/// The table of an index or TOAST relation, which core drops after its parts.
fn table_of(part: &Class) -> Option<Class> {
    let owner = match part.is_index() {
        // A new index's row of pg_index is not yet visible to the command that made it.
        true => {
            pg_class::table_of_index(part).or_else(|| CatalogAsOf::next().table_of_index(part.id()))
        }
        false => part.table_of_toast(),
    };
    let owner = Class::find(owner?)?;
    table_of(&owner).or(Some(owner))
}

fn note_part(relation: &Class, table: &Class, cause: Cause) {
    // More graves than this are never handed over.
    let has_room = LABELS.with(|labels| labels.by_storage.len()) < 2 * settings::max_graves();
    let Some(locator) = relation.locator().filter(|_| has_room) else { return };
    let mut names = Names::of_table(table.qualified_name(), table.lasting_id().to_u32());
    if relation.id() != table.id() {
        (names.relation, names.is_in_toast_schema) =
            (relation.name(), relation.is_in_toast_schema());
    }
    adopt(locator, Label { cause, names: Some(names), role: miscinit::outer_user(), xid: 0 });
}

/// Also for storage that another transaction has dropped. Without memory, the label is lost.
pub fn adopt(locator: Locator, label: Label) {
    LABELS.with(|Labels { by_storage, .. }| {
        if memory::try_reserve(|| by_storage.try_reserve(1)).is_ok() {
            by_storage.insert(locator, label);
        }
    });
}

pub fn find(locator: Locator, committed: bool) -> Label {
    let running = statements::command();
    let (noted, last_rebuild) =
        LABELS.with(|labels| (labels.by_storage.get(&locator).copied(), labels.last_rebuild));
    let mut label = noted.unwrap_or_else(|| Label { role: miscinit::outer_user(), ..Label::NONE });
    if !committed {
        label.cause = Cause::Statement(Command::ROLLBACK);
    } else if let (Cause::Unknown, Some(command)) = (label.cause, last_rebuild.or(running)) {
        label.cause = Cause::Statement(command);
    }
    if label.xid == 0 {
        label.xid = xact::full_xid();
    }
    label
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
