//! lazy_drop beside stock on hosts that are unusual, but on which stock works. Each test runs the
//! same job with a crash in it, and most then aim at what is special about their host.

mod file_systems;
mod job;
mod restrictions;
