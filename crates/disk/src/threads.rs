//! The worker's threads. They wait for the disks, so that it can go on looking after checkpoints.
//!
//! There is one thread for each [`Lane`]. It starts with its first task, and runs until the worker exits.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Signal, getpid, kill_process};

/// The tasks of a lane run in turn, so a disk that hangs holds up only its own lane.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Frees the trash on the file system with this device number.
    Shrink(u64),
    /// Makes reaping durable. Checkpoints wait for it.
    Sync,
    Publish,
    Withdraw,
}

pub(crate) mod sealed {
    /// Other crates cannot name this trait, and so cannot give a thread code of their own.
    pub trait Sealed {}
}

pub trait Task: sealed::Sealed + Send + 'static {
    type Output: Send + 'static;
    fn run(self) -> Self::Output;
}

/// A task that has been started.
pub struct Job<T>(Receiver<T>);

type Work = Box<dyn FnOnce() + Send>;

struct Thread {
    queue: Sender<Work>,
    handle: JoinHandle<()>,
}

static THREADS: Mutex<BTreeMap<Lane, Thread>> = Mutex::new(BTreeMap::new());

/// Wakes the worker when the task is done. If the kernel gives no thread, it is done at once.
pub fn start<T: Task>(lane: Lane, task: T) -> Job<T::Output> {
    let (sender, receiver) = mpsc::sync_channel(1);
    let work: Work = Box::new(move || {
        _ = sender.send(task.run());
        // PostgreSQL's handler of this signal sets the latch, in the main thread.
        _ = kill_process(getpid(), Signal::USR1);
    });
    let mut threads = THREADS.lock().unwrap_or_else(PoisonError::into_inner);
    if !threads.contains_key(&lane) {
        threads.extend(spawn().map(|thread| (lane, thread)));
    }
    match threads.get(&lane) {
        Some(thread) => _ = thread.queue.send(work),
        None => work(),
    }
    Job(receiver)
}

impl<T> Job<T> {
    /// None until the task has ended. Call it no more once it has given the result.
    pub fn result(&self) -> Option<T> {
        let result = self.0.try_recv();
        assert!(
            !matches!(result, Err(TryRecvError::Disconnected)),
            "a task of the worker panicked"
        );
        result.ok()
    }
}

/// Ends the threads once their tasks are done. One that is still busy after `limit` ends with the
/// process, which every task must survive as it would a crash.
pub fn join_all(limit: Duration) {
    let threads = std::mem::take(&mut *THREADS.lock().unwrap_or_else(PoisonError::into_inner));
    // Dropping a thread's queue ends its loop.
    let handles: Vec<_> = threads.into_values().map(|thread| thread.handle).collect();
    let deadline = Instant::now() + limit;
    for handle in handles {
        while !handle.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        if handle.is_finished() {
            _ = handle.join();
        }
    }
}

fn spawn() -> Option<Thread> {
    if !has_memory_for_thread() {
        return None;
    }
    let (queue, tasks) = mpsc::channel::<Work>();
    let run = move || {
        for work in tasks {
            _ = panic::catch_unwind(AssertUnwindSafe(work));
        }
    };
    // SAFETY: both sets are filled in before they are read. A thread inherits the mask of signals,
    // and PostgreSQL's handlers must run in the main thread alone.
    let spawned = unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let spawned = thread::Builder::new().spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    };
    spawned.ok().map(|handle| Thread { queue, handle })
}

/// The C library ends the process if a new thread gets its stack, and then no memory for its
/// thread-local variables. The kernel is asked, since `malloc` might keep what it was asked for.
fn has_memory_for_thread() -> bool {
    /// Twice a thread's stack.
    const BYTES: usize = 4 << 20;
    let writable = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping, which is removed untouched.
    unsafe {
        let mapped = mm::mmap_anonymous(std::ptr::null_mut(), BYTES, writable, MapFlags::PRIVATE);
        mapped.and_then(|start| mm::munmap(start, BYTES)).is_ok()
    }
}
