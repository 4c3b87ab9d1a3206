//! Running out of memory without an abort (invariant 8).
//!
//! Rust ends the process when an allocation fails, and the postmaster then restarts the cluster. So
//! when `malloc` fails, [`Allocator`] serves the request from a reserve. The reserve is small, and
//! covers only what is bounded. Whatever grows with the user's input does one of two things:
//!
//! - Work whose size is known beforehand calls [`set_aside`], and may then allocate as usual.
//! - Other work grows by [`TryPush`], [`TryCollect`] or [`try_reserve`]. These never draw on the
//!   reserve, and fail while it is running low. So a loop that calls one of them in each turn may
//!   also make small allocations in the usual way, up to about 128 kB in a turn.

mod allocator;
pub mod fault;
mod reserve;

use std::collections::TryReserveError;

pub use allocator::Allocator;
pub use reserve::{OutOfMemory, SetAside, set_aside};

/// Runs a collection's own `try_reserve`, and keeps it from drawing on the reserve.
pub fn try_reserve(
    reserve: impl FnOnce() -> Result<(), TryReserveError>,
) -> Result<(), OutOfMemory> {
    check()?;
    allocator::without_reserve(reserve).map_err(|_| OutOfMemory)
}

/// Fails while the reserve is running low. For a loop that grows by small allocations alone, as a
/// `BTreeMap` does.
pub fn check() -> Result<(), OutOfMemory> {
    if reserve::is_low() { Err(OutOfMemory) } else { Ok(()) }
}

pub trait TryPush<T> {
    fn try_push(&mut self, item: T) -> Result<(), OutOfMemory>;
    fn try_extend(&mut self, items: impl IntoIterator<Item = T>) -> Result<(), OutOfMemory>;
}

impl<T> TryPush<T> for Vec<T> {
    fn try_push(&mut self, item: T) -> Result<(), OutOfMemory> {
        check()?;
        if self.len() == self.capacity() {
            try_reserve(|| self.try_reserve(1))?;
        }
        self.push(item);
        Ok(())
    }

    fn try_extend(&mut self, items: impl IntoIterator<Item = T>) -> Result<(), OutOfMemory> {
        let mut items = items.into_iter();
        try_reserve(|| self.try_reserve(items.size_hint().0))?;
        items.try_for_each(|item| self.try_push(item))
    }
}

pub trait TryCollect: Iterator + Sized {
    fn try_collect_vec(self) -> Result<Vec<Self::Item>, OutOfMemory> {
        let mut all = Vec::new();
        all.try_extend(self)?;
        Ok(all)
    }
}

impl<I: Iterator> TryCollect for I {}
