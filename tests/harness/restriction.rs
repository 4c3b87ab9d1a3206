//! What a host may deny its servers: system calls, `/proc` and file descriptors.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{User, setgid, setgroups, setuid};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use syscalls::Sysno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// systemd's `SystemCallFilter=@system-service`: any other call kills the process with SIGSYS.
    SystemCallFilter,
    /// Processes can be forked, but starting a thread fails with EAGAIN.
    NoThreads,
    /// `link` fails with EPERM, as on a file system that has no hard links.
    NoHardLinks,
    /// `/proc` is empty. It needs root, and hides every [`crate::Volume`] as well.
    NoProc,
    /// The limit on each process's open files.
    Descriptors(u64),
}

/// What every server runs under: the system call filter, if the environment has `SYSCALL_FILTER=on`.
pub(crate) fn by_default() -> Vec<Restriction> {
    let is_on = std::env::var_os("SYSCALL_FILTER").is_some_and(|value| value == "on");
    if is_on { vec![Restriction::SystemCallFilter] } else { Vec::new() }
}

/// Makes `command` run under `restrictions`, and as `user` if one is given.
pub(crate) fn confine(command: &mut Command, user: Option<User>, restrictions: &[Restriction]) {
    let (mut filters, mut hides_proc, mut descriptors) = (Vec::new(), false, None);
    for &restriction in restrictions {
        match restriction {
            Restriction::SystemCallFilter => {}
            Restriction::NoThreads => filters.extend(no_threads()),
            Restriction::NoHardLinks => filters.push(failing(&["link", "linkat"], libc::EPERM)),
            Restriction::NoProc => hides_proc = true,
            Restriction::Descriptors(limit) => descriptors = Some(limit),
        }
    }
    // This one comes last, because it forbids installing further filters.
    if restrictions.contains(&Restriction::SystemCallFilter) {
        filters.push(SYSTEM_SERVICE.clone());
    }
    let in_child = move || {
        if hides_proc {
            let none = None::<&str>;
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
            mount(Some("none"), "/proc", Some("tmpfs"), MsFlags::empty(), none)?;
        }
        if let Some(limit) = descriptors {
            setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
        }
        if let Some(user) = &user {
            setgroups(&[])?;
            setgid(user.gid)?;
            setuid(user.uid)?;
        }
        for filter in &filters {
            seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(in_child) };
}

static SYSTEM_SERVICE: LazyLock<BpfProgram> = LazyLock::new(|| {
    let listing = crate::run(Command::new("systemd-analyze").arg("syscall-filter"));
    let allowed = calls_in_group(&listing, "@system-service");
    assert!(allowed.contains(&"read") && !allowed.contains(&"quotactl_fd"), "{listing}");
    compile(any_call_of(&allowed), SeccompAction::Allow, SeccompAction::KillProcess)
});

/// In the listing, a group's name stands alone on a line, and its members are indented below it.
fn calls_in_group<'a>(listing: &'a str, group: &str) -> Vec<&'a str> {
    let below = listing.lines().skip_while(|line| *line != group).skip(1);
    let mut calls = Vec::new();
    for member in below.take_while(|line| line.starts_with(' ')).map(str::trim) {
        if member.starts_with('@') {
            calls.extend(calls_in_group(listing, member));
        } else if !member.starts_with('#') {
            calls.push(member);
        }
    }
    calls
}

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Names that only other architectures have are left out.
fn any_call_of(names: &[&str]) -> Rules {
    let calls = names.iter().filter_map(|name| name.parse::<Sysno>().ok());
    calls.map(|call| (call.id().into(), Vec::new())).collect()
}

fn failing(names: &[&str], errno: i32) -> BpfProgram {
    compile(any_call_of(names), SeccompAction::Errno(errno as u32), SeccompAction::Allow)
}

/// A filter cannot read the flags of `clone3`, but glibc falls back to `clone` where that is missing.
fn no_threads() -> [BpfProgram; 2] {
    let flag = libc::CLONE_THREAD as u64;
    let has_flag =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag);
    let rule = SeccompRule::new(vec![has_flag.unwrap()]).unwrap();
    let rules = Rules::from([(libc::SYS_clone, vec![rule])]);
    let refusal = SeccompAction::Errno(libc::EAGAIN as u32);
    [failing(&["clone3"], libc::ENOSYS), compile(rules, refusal, SeccompAction::Allow)]
}

fn compile(rules: Rules, on_match: SeccompAction, otherwise: SeccompAction) -> BpfProgram {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    SeccompFilter::new(rules, otherwise, on_match, architecture).unwrap().try_into().unwrap()
}
