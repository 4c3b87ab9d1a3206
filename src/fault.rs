//! Named points at which a test can stop a process or make it fail, by the protocol of `disk::fault`.
//! They exist only in builds with the feature `fault_points`.

#[cfg(not(feature = "fault_points"))]
pub fn point(_name: &str) {}

#[cfg(feature = "fault_points")]
pub fn point(name: &str) {
    disk::fault::stop_point(name);
    if disk::fault::take(name, "error") {
        crate::pg::utils::elog::Report::new(format!("injected fault at {name}")).raise();
    }
}

/// Stands in for a wrap-around of the OID counter. A test declares it as an SQL function.
#[cfg(feature = "fault_points")]
mod next_oid {
    use pgrx::pg_sys::Datum;

    use crate::pg::compat;
    use crate::pg::utils::elog::Report;
    use crate::pg::utils::fmgr::{Call, sql_function};

    sql_function!("lazy_drop_set_next_oid" => set_next_oid);

    fn set_next_oid(call: Call) -> Result<Datum, Report> {
        call.oid_argument().into_iter().for_each(compat::set_next_oid);
        Ok(Datum::null())
    }
}
