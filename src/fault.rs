//! Named points at which a test can stop a process or make it fail. They exist only in builds with
//! the feature `fault_points`.
//!
//! A test arms point P by creating `fault.P.stop` or `fault.P.error` in the data directory. The
//! next process to get there removes that file and writes its id into `fault.P.reached`. It then
//! waits until that one is removed, or raises an ERROR, which a thread must not be made to do.

#[cfg(not(feature = "fault_points"))]
pub fn point(_name: &str) {}

#[cfg(feature = "fault_points")]
pub fn point(name: &str) {
    use std::fs;

    use crate::pg::process;
    use crate::pg::report::Report;

    let reached = format!("fault.{name}.reached");
    let claim = |action| {
        fs::remove_file(format!("fault.{name}.{action}")).is_ok()
            && fs::write(&reached, std::process::id().to_string()).is_ok()
    };
    if claim("stop") {
        while fs::exists(&reached).unwrap_or(false) && process::postmaster_is_alive() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    } else if claim("error") {
        Report::new(format!("injected fault at {name}")).raise();
    }
}

/// Stands in for a wrap-around of the OID counter. A test declares it as an SQL function.
#[cfg(feature = "fault_points")]
mod next_oid {
    use pgrx::pg_sys::Datum;

    use crate::pg::compat;
    use crate::pg::fmgr::{Call, sql_function};
    use crate::pg::report::Report;

    sql_function!("lazy_drop_set_next_oid" => set_next_oid);

    fn set_next_oid(call: Call) -> Result<Datum, Report> {
        call.oid_argument().into_iter().for_each(compat::set_next_oid);
        Ok(Datum::null())
    }
}
