//! Waiting for a disk in a thread, so that the worker goes on looking after checkpoints.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

pub struct Job<T>(Receiver<T>);

impl<T: Send + 'static> Job<T> {
    /// Wakes the worker when it is done. If the kernel gives no thread, the work is done at once.
    ///
    /// # Safety
    /// `work` must not call into core, nor touch a `Local` or a setting.
    pub unsafe fn start<A: Clone + Send + 'static>(work: fn(A) -> T, argument: A) -> Self {
        let (sender, receiver) = mpsc::channel();
        let run = move || {
            _ = sender.send(work(argument));
            // SAFETY: the handler, `procsignal_sigusr1_handler`, sets the latch in the main thread.
            unsafe { libc::kill(libc::getpid(), libc::SIGUSR1) };
        };
        if with_signals_blocked(|| thread::Builder::new().spawn(run.clone())).is_err() {
            run();
        }
        Self(receiver)
    }

    pub fn result(&self) -> Option<T> {
        let result = self.0.try_recv();
        assert!(!matches!(result, Err(TryRecvError::Disconnected)), "a thread of the worker died");
        result.ok()
    }
}

/// A thread inherits the mask, and core's handlers must run in the main thread alone.
fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are filled in before they are read.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}
