//! Named points at which a test can stop a process or make it fail, by the protocol of `disk::fault`.
//! They exist only in builds with the feature `fault_points`.

#[cfg(not(feature = "fault_points"))]
pub fn point(_name: &str) {}

#[cfg(feature = "fault_points")]
pub fn point(name: &str) {
    disk::fault::stop_point(name);
    if disk::fault::take(name, "starve") {
        memory::fault::fail_after(0);
    }
    if disk::fault::take(name, "error") {
        crate::pg::utils::elog::Report::new(format!("injected fault at {name}")).raise();
    }
}

/// Functions that a test declares in SQL.
#[cfg(feature = "fault_points")]
mod functions {
    use pgrx::pg_sys::Datum;

    use crate::pg::compat;
    use crate::pg::utils::elog::Report;
    use crate::pg::utils::fmgr::{Call, sql_function};

    sql_function!("lazy_drop_set_next_oid" => set_next_oid);
    sql_function!("lazy_drop_fail_allocations_after" => fail_allocations_after);

    /// Stands in for a wrap-around of the OID counter.
    fn set_next_oid(call: Call) -> Result<Datum, Report> {
        call.oid_argument().into_iter().for_each(compat::set_next_oid);
        Ok(Datum::null())
    }

    fn fail_allocations_after(call: Call) -> Result<Datum, Report> {
        Ok(memory::fault::fail_after(call.bigint(0).unwrap_or(i64::MAX)).into())
    }
}
