//! Shared memory, and values in it that a lightweight lock guards. pgrx's `PgLwLock` holds only a
//! value whose size is known at compile time, where ours depend on settings.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::ops::{Deref, DerefMut};

use pgrx::pg_sys;

use super::lwlock::Held;
use crate::pg::utils::local::Local;

/// Room for `count` values of a type, whatever the alignment of the memory before them.
pub fn room_for<T>(count: usize) -> usize {
    count * size_of::<T>() + align_of::<T>()
}

/// A value in shared memory, with one lock of the same name.
pub struct Region<T: 'static> {
    name: &'static CStr,
    /// The room for the slices that the value refers to.
    extra_bytes: fn() -> usize,
    value: Local<Option<&'static T>>,
}

impl<T> Region<T> {
    pub const fn new(name: &'static CStr, extra_bytes: fn() -> usize) -> Self {
        Self { name, extra_bytes, value: Local::new(None) }
    }

    fn bytes(&self) -> usize {
        room_for::<T>(1) + (self.extra_bytes)()
    }

    /// For `shmem_request_hook`.
    pub fn request(&self) {
        // SAFETY: core copies the name, and refuses the calls at any other time.
        unsafe {
            pg_sys::RequestAddinShmemSpace(self.bytes());
            pg_sys::RequestNamedLWLockTranche(self.name.as_ptr(), 1);
        }
    }

    /// For `shmem_startup_hook`, which runs again after a crash, on new memory.
    pub fn create(&self, value: impl FnOnce(&mut Arena) -> T) {
        let (name, bytes, mut found) = (self.name, self.bytes(), false);
        // SAFETY: core returns that many bytes, or raises an error.
        let next =
            unsafe { pg_sys::ShmemInitStruct(name.as_ptr(), bytes, &mut found) }.cast::<u8>();
        assert!(!found, "lazy_drop needs a server whose processes are forked");
        let mut arena = Arena { name, next, end: next.wrapping_add(bytes) };
        let mut value = Some(value(&mut arena));
        let placed = &arena.slice(1, || value.take().unwrap())[0];
        self.value.with(|value| *value = Some(placed));
    }

    pub fn get(&self) -> &'static T {
        self.value.with(|value| *value).expect("lazy_drop is not loaded during a binary upgrade")
    }
}

/// Hands out a region's memory. Every process inherits it at the same address, so references into
/// it may be stored in it.
pub struct Arena {
    name: &'static CStr,
    next: *mut u8,
    end: *mut u8,
}

impl Arena {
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

    /// Puts a value under the region's lock.
    pub fn locked<T>(&mut self, value: T) -> Locked<T> {
        // SAFETY: `request` asked for this tranche; its first field is the lock.
        let lock = unsafe { pg_sys::GetNamedLWLockTranche(self.name.as_ptr()) }.cast();
        Locked { lock, value: value.into() }
    }
}

pub struct Locked<T> {
    lock: *mut pg_sys::LWLock,
    value: UnsafeCell<T>,
}

impl<T> Locked<T> {
    pub fn lock(&self) -> Guard<'_, T> {
        // SAFETY: the lock is valid, and holding it makes this the only reference to the value.
        unsafe {
            let held = Held::exclusive(self.lock);
            Guard { value: &mut *self.value.get(), _held: held }
        }
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // SAFETY: as above.
        unsafe {
            let held = Held::exclusive_if_free(self.lock)?;
            Some(Guard { value: &mut *self.value.get(), _held: held })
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
