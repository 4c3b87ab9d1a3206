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
    use crate::pg::utils::elog::{Report, contain};
    use crate::pg::utils::fmgr::{Call, sql_function};

    sql_function!("lazy_drop_set_next_oid" => set_next_oid);
    sql_function!("lazy_drop_fail_allocations_after" => fail_allocations_after);
    sql_function!("lazy_drop_catch_error_without_memory" => catch_error_without_memory);

    /// Catches as many errors as its argument says. Then it uses up all that `malloc` gives, which the
    /// test has limited, and catches one more.
    fn catch_error_without_memory(call: Call) -> Result<Datum, Report> {
        for _ in 0..call.bigint(0).unwrap_or(0) {
            _ = contain(|| Report::new("an earlier error").raise());
        }
        let mut taken = Vec::with_capacity(100_000);
        for bytes in (0..20).rev().map(|power| 1usize << power).chain((1..64).map(|step| 16 * step))
        {
            let mut block = Vec::<u8>::new();
            while memory::try_reserve(|| block.try_reserve_exact(bytes)).is_ok() {
                taken.push(std::hint::black_box(std::mem::take(&mut block)));
            }
        }
        let use_up_context = || loop {
            // SAFETY: it only allocates, in the memory of the calling query.
            unsafe { pgrx::pg_sys::palloc(8) };
        };
        Ok(contain(use_up_context).is_err_and(|message| message == "out of memory").into())
    }

    /// Stands in for a wrap-around of the OID counter.
    fn set_next_oid(call: Call) -> Result<Datum, Report> {
        call.oid_argument().into_iter().for_each(compat::set_next_oid);
        Ok(Datum::null())
    }

    fn fail_allocations_after(call: Call) -> Result<Datum, Report> {
        Ok(memory::fault::fail_after(call.bigint(0).unwrap_or(i64::MAX)).into())
    }
}
