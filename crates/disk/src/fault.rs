//! Named points at which a test can stop a process or a thread. They exist only in builds with the
//! feature `fault_points`.
//!
//! A test arms point P by creating `fault.P.ACTION` in the data directory. The next to get there
//! removes that file, and writes its process id into `fault.P.reached`.

#[cfg(not(feature = "fault_points"))]
pub fn stop_point(_name: &str) {}

/// If the action `stop` is armed, waits until the test removes `fault.P.reached`, or the postmaster
/// has died.
#[cfg(feature = "fault_points")]
pub fn stop_point(name: &str) {
    if take(name, "stop") {
        let (reached, postmaster) = (format!("fault.{name}.reached"), rustix::process::getppid());
        while std::path::Path::new(&reached).exists() && rustix::process::getppid() == postmaster {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}

/// Whether `action` was armed at this point. It then is no longer.
#[cfg(feature = "fault_points")]
pub fn take(name: &str, action: &str) -> bool {
    std::fs::remove_file(format!("fault.{name}.{action}")).is_ok()
        && std::fs::write(format!("fault.{name}.reached"), std::process::id().to_string()).is_ok()
}
