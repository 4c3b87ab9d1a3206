//! What the server still knows of multixacts.

use pgrx::pg_sys::{self, MultiXactStatus};

/// The oldest multixact that is known, and the next to be assigned.
pub fn multixact_range() -> (u32, u32) {
    let (mut oldest, mut next) = (0.into(), 0.into());
    // SAFETY: fills in the two variables.
    unsafe { pg_sys::ReadMultiXactIdRange(&mut oldest, &mut next) };
    (oldest.into(), next.into())
}

/// `MultiXactIdGetUpdateXid`, or None if the multixact is not known.
pub fn multixact_updater(multi: u32) -> Option<u32> {
    let is_known = || {
        let (oldest, next) = multixact_range();
        multi.wrapping_sub(oldest) < next.wrapping_sub(oldest)
    };
    let mut members = std::ptr::null_mut();
    // SAFETY: core returns a new array of that many members, which is read before it is freed.
    let updater = is_known().then(|| unsafe {
        let count = pg_sys::GetMultiXactIdMembers(multi.into(), &mut members, false, false);
        let mut all = (0..count.max(0) as usize).map(|index| members.add(index).read());
        let found = all.find(|member| member.status > MultiXactStatus::MultiXactStatusForUpdate);
        if !members.is_null() {
            pg_sys::pfree(members.cast());
        }
        found.map_or(0, |member| member.xid.into())
    });
    updater.filter(|_| is_known())
}
