//! Notice that a function which is not built in, such as a trigger's, is about to run.
//!
//! Core asks the first hook as it looks such a function up, unless the function is SECURITY DEFINER
//! or has a SET clause. Around those it calls the second.

use pgrx::pg_sys::{self, Datum, FmgrHookEventType, FmgrInfo, Oid};

use super::truncate;
use crate::pg::local::Local;
use crate::pg::report::guarded;

static NEXT_LOOK_UP_HOOK: Local<pg_sys::needs_fmgr_hook_type> = Local::new(None);
static NEXT_CALL_HOOK: Local<pg_sys::fmgr_hook_type> = Local::new(None);

pub fn install() {
    // SAFETY: the usual chaining of hooks, in the postmaster, whose children inherit them.
    unsafe {
        NEXT_LOOK_UP_HOOK
            .with(|next| *next = (&raw mut pg_sys::needs_fmgr_hook).replace(Some(on_look_up)));
        NEXT_CALL_HOOK.with(|next| *next = (&raw mut pg_sys::fmgr_hook).replace(Some(on_call)));
    }
}

/// It asks for nothing by itself, so functions are called and inlined as in stock.
unsafe extern "C-unwind" fn on_look_up(function: Oid) -> bool {
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        guarded(truncate::before_function);
        NEXT_LOOK_UP_HOOK.with(|next| *next).is_some_and(|next| next(function))
    }
}

unsafe extern "C-unwind" fn on_call(
    event: FmgrHookEventType::Type,
    function: *mut FmgrInfo,
    private: *mut Datum,
) {
    // SAFETY: core calls this directly, and this frame holds nothing that needs dropping.
    unsafe {
        if event == FmgrHookEventType::FHET_START {
            guarded(truncate::before_function);
        }
        if let Some(next) = NEXT_CALL_HOOK.with(|next| *next) {
            next(event, function, private);
        }
    }
}
