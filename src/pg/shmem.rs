//! Shared memory, and values in it that a lightweight lock guards.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ops::{Deref, DerefMut};

use pgrx::pg_sys;

use super::locks::Held;

const NAME: &CStr = c"lazy_drop";

/// Room for `count` values of a type, whatever the alignment of the memory before them.
pub fn room_for<T>(count: usize) -> usize {
    count * size_of::<T>() + align_of::<T>()
}

/// Asks for the memory and the one lock. Call it from `shmem_request_hook`.
pub fn request(bytes: usize) {
    // SAFETY: core copies the name, and refuses the calls at any other time.
    unsafe {
        pg_sys::RequestAddinShmemSpace(bytes);
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), 1);
    }
}

/// Hands out the requested memory. Every process inherits it at the same address, so references
/// into it may be stored in it.
pub struct Arena {
    next: *mut u8,
    end: *mut u8,
}

impl Arena {
    /// Call it from `shmem_startup_hook`, where no other process runs yet.
    pub fn claim(bytes: usize) -> Self {
        let mut found = false;
        // SAFETY: core returns that many bytes, or raises an error.
        let start =
            unsafe { pg_sys::ShmemInitStruct(NAME.as_ptr(), bytes, &mut found) }.cast::<u8>();
        assert!(!found, "lazy_drop needs a server whose processes are forked");
        Self { next: start, end: start.wrapping_add(bytes) }
    }

    pub fn slice<T>(&mut self, count: usize, mut value: impl FnMut() -> T) -> &'static mut [T] {
        let start = self.next.wrapping_add(self.next.align_offset(align_of::<T>())).cast::<T>();
        self.next = start.wrapping_add(count).cast();
        assert!(self.next <= self.end);
        // SAFETY: the range is aligned, inside the arena, handed out once, and filled before use.
        unsafe {
            (0..count).for_each(|index| start.add(index).write(value()));
            std::slice::from_raw_parts_mut(start, count)
        }
    }

    pub fn place<T>(&mut self, value: T) -> &'static T {
        let mut value = Some(value);
        &self.slice(1, || value.take().unwrap())[0]
    }
}

pub struct Locked<T> {
    lock: *mut pg_sys::LWLock,
    value: UnsafeCell<T>,
}

impl<T> Locked<T> {
    /// There is one lock, and so room for one of these.
    pub fn new(value: T) -> Self {
        // SAFETY: `request` asked for this tranche; its first field is the lock.
        let lock = unsafe { pg_sys::GetNamedLWLockTranche(NAME.as_ptr()) }.cast();
        Self { lock, value: value.into() }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        // SAFETY: the lock is valid, and holding it makes this the only reference to the value.
        unsafe {
            let held = Held::exclusive(self.lock);
            Guard { value: &mut *self.value.get(), _held: held }
        }
    }
}

/// Nothing may do I/O or raise an ERROR while it holds one of these.
pub struct Guard<'a, T> {
    value: &'a mut T,
    _held: Held,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}
