//! What the planners read from the catalogs. Nothing here locks what it reads about, or raises an
//! error or a notice about it: those are core's to give.

pub mod column;
pub mod constraint;
pub mod dependency;
pub mod event_trigger;
pub mod names;
pub mod part;
pub mod rights;
pub mod view;
