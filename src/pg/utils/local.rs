//! State that belongs to one server process.

use std::cell::RefCell;

/// A mutable static. Unlike a thread-local it has no destructor, so exit callbacks can use it.
pub struct Local<T>(RefCell<T>);

// SAFETY: only a process's main thread runs this crate, since the others can run nothing but the
// tasks of `disk`. Neither a signal handler nor the panic hook touches these.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    /// `access` must not call into core, which may come back through a hook or never return.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.0.borrow_mut())
    }
}
