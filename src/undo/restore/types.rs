//! Which type of today can read the values of a type that a kept table had.
//!
//! It is the same type if that has not changed, or else one that was made again with the same schema,
//! name, owner and structure. With less than that, whoever may create a type could have stored bytes
//! read as another type's, or see every value through a CHECK constraint.

use kept::data_type::{DataType, Kind, Label};
use kept::row_type::Types;
use memory::{OutOfMemory, TryCollect, TryPush};
use pgrx::pg_sys::{self, Oid};

use super::conversion::{ArrayLevel, Conversion, NewLabel, NewOids};
use super::domain_check::DomainCheck;
use super::look_up;
use crate::pg::catalog::as_of::CatalogAsOf;
use crate::undo::describe::data_type;

/// Why a column cannot come back, in words that follow its name and type.
pub type Problem = &'static str;

pub const GONE: Problem = "has lost its type";
pub const CHANGED: Problem = "was written before its type was changed";
const OTHER_OWNER: Problem = "has lost its type, and the one made again has another owner";
const OTHER_STRUCTURE: Problem = "has lost its type, and the one made again differs from it";
const NOT_REPLACEABLE: Problem = "has lost a composite or range type, which no new one can replace";

/// The type that a column comes back as.
pub struct Target {
    pub oid: Oid,
    pub modifier: i32,
    pub conversion: Option<Conversion>,
}

impl Target {
    pub fn text_for(labels: &[Label]) -> Result<Self, OutOfMemory> {
        let conversion = Some(Conversion::EnumToText(labels.iter().copied().try_collect_vec()?));
        Ok(Self { oid: pg_sys::TEXTOID, modifier: -1, conversion })
    }
}

#[expect(clippy::large_enum_variant, reason = "a `Box` would abort when memory runs out")]
enum Fate {
    Unchanged,
    /// With what is now in its place.
    MadeAgain(DataType),
    Lost(Problem),
}

/// What has become of each stored type. All that it rests on is locked until the transaction ends.
pub struct Fates<'a> {
    types: &'a Types,
    /// In the order of the types.
    fates: Vec<Fate>,
}

impl<'a> Fates<'a> {
    pub fn of(types: &'a Types) -> Result<Self, OutOfMemory> {
        let mut found = Self { types, fates: Vec::new() };
        memory::try_reserve(|| found.fates.try_reserve_exact(types.all().len()))?;
        for stored in types.all() {
            let fate = found.fate_of(stored)?;
            found.fates.push(fate);
        }
        Ok(found)
    }

    /// A type's parts come before it, and so have their fates already.
    fn fate_of(&self, stored: &DataType) -> Result<Fate, OutOfMemory> {
        let of_part = |oid| &self.fates[self.types.part_of(stored, oid)];
        if let Some(now) = lock_and_describe(stored.oid.into())? {
            let is_unchanged = stored.is_read_by(&now)
                && stored.parts().all(|part| matches!(of_part(part), Fate::Unchanged));
            return Ok(if is_unchanged { Fate::Unchanged } else { Fate::Lost(CHANGED) });
        }
        let successor = match stored.kind {
            Kind::Composite { .. } | Kind::Range { .. } | Kind::Multirange { .. } => {
                return Ok(Fate::Lost(NOT_REPLACEABLE));
            }
            // An array type goes with its element type, and its own name is core's choice.
            Kind::Array { element } => match of_part(element) {
                Fate::MadeAgain(now) => look_up::array_of(now.oid.into()),
                Fate::Lost(problem) => return Ok(Fate::Lost(problem)),
                Fate::Unchanged => Oid::INVALID,
            },
            _ => look_up::type_named(&stored.identity),
        };
        let Some(now) = lock_and_describe(successor)? else { return Ok(Fate::Lost(GONE)) };
        Ok(if now.identity.owner != stored.identity.owner {
            Fate::Lost(OTHER_OWNER)
        } else if self.has_same_structure(stored, &now)? {
            Fate::MadeAgain(now)
        } else {
            Fate::Lost(OTHER_STRUCTURE)
        })
    }

    fn has_same_structure(&self, stored: &DataType, now: &DataType) -> Result<bool, OutOfMemory> {
        let is_now = |part, now: u32| match &self.fates[self.types.part_of(stored, part)] {
            Fate::Unchanged => part == now,
            Fate::MadeAgain(successor) => successor.oid == now,
            Fate::Lost(_) => false,
        };
        let is_same_kind = match (&stored.kind, &now.kind) {
            (Kind::Base { implementation: Some(_) }, now) => stored.kind == *now,
            (Kind::Array { element }, Kind::Array { element: now }) => is_now(*element, *now),
            (Kind::Enum { labels }, Kind::Enum { labels: now }) => {
                match_labels(labels, now)?.is_some()
            }
            // Its constraints are not compared, since each value is checked against the new ones.
            (
                Kind::Domain { base, modifier, not_null, .. },
                Kind::Domain {
                    base: new_base, modifier: new_modifier, not_null: new_not_null, ..
                },
            ) => is_now(*base, *new_base) && modifier == new_modifier && not_null == new_not_null,
            _ => false,
        };
        Ok(is_same_kind && stored.is_stored_like(now))
    }

    /// For a column of the type at `position`. A domain comes back as its base type.
    pub fn target(
        &self,
        mut position: usize,
        mut modifier: i32,
    ) -> Result<Result<Target, Problem>, OutOfMemory> {
        let all = self.types.all();
        while let Kind::Domain { base, modifier: of_domain, .. } = all[position].kind {
            modifier = modifier.max(of_domain);
            position = self.types.part_of(&all[position], base);
        }
        let (oid, conversion) = match (&self.fates[position], &all[position].kind) {
            (Fate::Unchanged, _) => (all[position].oid, None),
            (Fate::MadeAgain(now), Kind::Base { .. }) => (now.oid, None),
            (Fate::MadeAgain(now), _) => {
                (now.oid, Some(Conversion::NewOids(self.new_oids(position)?)))
            }
            (Fate::Lost(_), Kind::Enum { labels }) => return Target::text_for(labels).map(Ok),
            (Fate::Lost(problem), _) => return Ok(Err(problem)),
        };
        Ok(Ok(Target { oid: oid.into(), modifier, conversion }))
    }

    /// Follows a type inwards for as long as it was made again.
    fn new_oids(&self, mut position: usize) -> Result<NewOids, OutOfMemory> {
        let (all, mut oids) = (self.types.all(), NewOids::default());
        while let Fate::MadeAgain(now) = &self.fates[position] {
            let stored = &all[position];
            match (&stored.kind, &now.kind) {
                (Kind::Domain { base, .. }, _) => position = self.types.part_of(stored, *base),
                (Kind::Array { element }, Kind::Array { element: new_element }) => {
                    position = self.types.part_of(stored, *element);
                    oids.arrays.try_push(ArrayLevel {
                        stored_element: *element,
                        new_element: *new_element,
                        layout: all[position].layout,
                        by_value: all[position].by_value,
                        check: look_up::author_of_domain((*new_element).into())
                            .map(|author| DomainCheck::new((*new_element).into(), author)),
                    })?;
                }
                (Kind::Enum { labels }, Kind::Enum { labels: now }) => {
                    oids.labels = match_labels(labels, now)?;
                    break;
                }
                _ => break,
            }
        }
        Ok(oids)
    }
}

fn lock_and_describe(oid: Oid) -> Result<Option<DataType>, OutOfMemory> {
    if oid == Oid::INVALID {
        return Ok(None);
    }
    look_up::lock_type(oid);
    data_type::of(CatalogAsOf::now(), oid)
}

/// None unless each stored label is there again.
fn match_labels(stored: &[Label], now: &[Label]) -> Result<Option<Vec<NewLabel>>, OutOfMemory> {
    let (mut by_name, mut matched) = (now.iter().try_collect_vec()?, Vec::new());
    by_name.sort_unstable_by_key(|label: &&Label| &label.name);
    memory::try_reserve(|| matched.try_reserve_exact(stored.len()))?;
    for label in stored {
        match by_name.binary_search_by_key(&&label.name, |label| &label.name) {
            Ok(found) => matched.push(NewLabel { stored: label.oid, new: by_name[found].oid }),
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(matched))
}
