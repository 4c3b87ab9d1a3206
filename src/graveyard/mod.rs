//! The graveyard: all that backends, the startup process and the worker share.

pub mod counters;
pub mod debts;
mod delay;
pub mod demands;
pub mod fallback;
pub mod files;
pub mod grave;
pub mod queue;
pub mod remains;
pub mod space;
pub mod state;

use pgrx::pg_sys;

use self::counters::Counters;
use self::demands::{Demand, Demands};
use self::grave::Grave;
use self::queue::{Queue, Slot};
use self::state::State;
use crate::pg::local::Local;
use crate::pg::process;
use crate::pg::report::guarded;
use crate::pg::shmem::{self, Arena, Guard, Locked};
use crate::settings;

struct Shared {
    state: Locked<State>,
    counters: Counters,
}

type Hook = Option<unsafe extern "C-unwind" fn()>;

static SHARED: Local<Option<&'static Shared>> = Local::new(None);
static NEXT_REQUEST_HOOK: Local<Hook> = Local::new(None);
static NEXT_STARTUP_HOOK: Local<Hook> = Local::new(None);

pub fn install() {
    // SAFETY: the usual chaining of hooks, while the library is preloaded.
    unsafe {
        NEXT_REQUEST_HOOK
            .with(|next| *next = (&raw mut pg_sys::shmem_request_hook).replace(Some(request)));
        NEXT_STARTUP_HOOK
            .with(|next| *next = (&raw mut pg_sys::shmem_startup_hook).replace(Some(startup)));
    }
}

fn shared_size() -> usize {
    shmem::room_for::<Slot>(settings::max_graves())
        + shmem::room_for::<Option<Demand>>(process::max_backends())
        + shmem::room_for::<Shared>(1)
}

unsafe extern "C-unwind" fn request() {
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        if let Some(next) = NEXT_REQUEST_HOOK.with(|next| *next) {
            next();
        }
        guarded(|| shmem::request(shared_size()));
    }
}

/// Runs again after a crash, on new memory. The graves are lost then, and replay deletes them.
unsafe extern "C-unwind" fn startup() {
    let create = || {
        let mut arena = Arena::claim(shared_size());
        let queue = Queue::new(arena.slice(settings::max_graves(), Slot::default));
        let demands = Demands::new(arena.slice(process::max_backends(), || None));
        let state = Locked::new(State::new(queue, demands));
        let shared = arena.place(Shared { state, counters: Counters::new() });
        SHARED.with(|slot| *slot = Some(shared));
    };
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        if let Some(next) = NEXT_STARTUP_HOOK.with(|next| *next) {
            next();
        }
        guarded(create);
    }
}

fn shared() -> &'static Shared {
    SHARED.with(|shared| *shared).expect("lazy_drop is not loaded during a binary upgrade")
}

pub fn lock() -> Guard<'static, State> {
    shared().state.lock()
}

pub fn counters() -> &'static Counters {
    &shared().counters
}

/// A copy of each grave, taken a few at a time so that no commit waits long for the lock.
pub fn graves() -> impl Iterator<Item = Grave> {
    const AT_A_TIME: usize = 512;
    (0..).step_by(AT_A_TIME).map_while(|first| lock().queue.copy(first, AT_A_TIME)).flatten()
}
