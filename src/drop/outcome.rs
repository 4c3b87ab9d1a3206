//! Telling what has become of a drop: the counters, the warnings, the log and `history`.

use graveyard::fallback::Fallback;
use graveyard::grave::Grave;

use crate::monitoring::history::{self, Drops, LabelledGrave};
use crate::monitoring::label::Label;
use crate::monitoring::stats;
use crate::pg::Locator;
use crate::pg::storage::smgr;
use crate::pg::utils::elog::{Report, contain};
use crate::settings;
use crate::storage::{files, shared, space, trash};

/// Why core frees something itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    Fallback(Fallback),
    /// No counter counts these.
    Because(&'static str),
}

impl From<Fallback> for Refusal {
    fn from(reason: Fallback) -> Self {
        Self::Fallback(reason)
    }
}

impl Refusal {
    pub const NO_LINKS: Self = Self::Because("its files cannot be linked into pgsql_tmp");

    pub fn reason(self) -> &'static str {
        match self {
            Self::Fallback(fallback) => fallback.reason(),
            Self::Because(reason) => reason,
        }
    }
}

/// More than is allocated to measure a grave, hand it over and tell of it.
pub const MEMORY_PER_GRAVE: usize = 2 << 10;

/// Runs a step whose failure is only a warning.
pub fn attempt<T>(step: impl FnOnce() -> T) -> Option<T> {
    let warn = |error| {
        stats::warn_of_error(Report::new(format!("lazy_drop met an error in a hand-over: {error}")))
    };
    match contain(step) {
        Ok(value) => Some(value),
        Err(error) => {
            _ = contain(|| warn(error));
            None
        }
    }
}

pub fn left_to_core(graves: &[Grave], label_of: impl Fn(&Grave) -> Label, refusal: Refusal) {
    if let Refusal::Fallback(reason) = refusal {
        count(reason, graves);
    }
    let mut drops = Drops::new(graves, label_of, refusal.reason());
    if settings::enabled() {
        shared::add_to_history(&mut drops);
    }
    log(&drops, &format!("not deferred because {}", refusal.reason()));
}

/// Leaves graves of which only files in the trash are left to the worker, or else frees them.
pub fn hand_over_trash(graves: &[Grave], label: Label) {
    log(&Drops::new(graves, |_| label, history::DEFERRED), history::DEFERRED);
    shared::admit_reaped(graves, label).into_iter().for_each(trash::free);
}

pub fn count(reason: Fallback, graves: &[Grave]) {
    let may_warn = stats::count_fallback(reason);
    if let Some(hint) = reason.hint().filter(|_| may_warn) {
        let shortage = shortage(graves).map_or(String::new(), |shortage| shortage + " ");
        Report::new(format!("lazy_drop is not deferring drops because {}", reason.reason()))
            .detail(shortage + "Nothing is lost, but such drops are as slow as without lazy_drop.")
            .hint(hint)
            .warn();
    }
}

fn shortage(graves: &[Grave]) -> Option<String> {
    let (offer, settings) = (files::offer(graves.to_vec()).ok()?, settings::current());
    shared::read(|graveyard| offer.shortage(graveyard.pending(), &settings)).map(space::describe)
}

pub fn log(drops: &Drops, verdict: &str) {
    const MOST_NAMES: usize = 20;
    let (graves, bytes) = (&drops.graves, drops.bytes());
    if !settings::log_drops() && !settings::is_logged_for_size(bytes) {
        return;
    }
    let describe = |LabelledGrave { grave, label, .. }: &LabelledGrave| {
        let name = label.names.map(|names| [b" ", &*names.of_relation().quoted()].concat());
        let (cause, place) = (label.cause.name().unwrap_or("drop"), place(grave.locator));
        [cause.as_bytes(), &name.unwrap_or_default(), b" in ", place.as_bytes()].concat()
    };
    let mut lines: Vec<_> = graves.iter().rev().take(MOST_NAMES).map(describe).collect();
    if graves.len() > MOST_NAMES {
        lines.push(format!("and {} more", graves.len() - MOST_NAMES).into());
    }
    if let Some(xid) = graves.first().map(|first| first.label.xid).filter(|&xid| xid != 0) {
        lines.push(format!("Transaction {xid}.").into());
    }
    Report::new(format!("lazy_drop: {}, {verdict}", history::size(graves.len(), bytes)))
        .detail(lines.join(&b'\n'))
        .log();
}

/// The grave of a database has no file number.
fn place(locator: Locator) -> String {
    let path = if locator.number == 0 { smgr::directory(locator) } else { smgr::path(locator) };
    path.display().to_string()
}
