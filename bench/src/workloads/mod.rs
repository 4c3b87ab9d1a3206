//! The workloads, in the order in which they run.

mod big_tables;
mod bystanders;
mod describing;
mod freed_memory;
mod in_place;
mod keeping;
mod lock_cost;
mod lock_jobs;
mod lock_queue;
mod loops;
mod many_tables;
mod orphans;
mod query_cost;
mod replay;
mod tails;
mod undo;
mod undo_xid;
mod worker;

use crate::lab::Lab;

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub run: fn(&mut Lab),
}

const fn workload(name: &'static str, title: &'static str, run: fn(&mut Lab)) -> Workload {
    Workload { name, title, run }
}

const ALL: &[Workload] = &[
    workload("loops", "Drops in a loop", loops::commits),
    workload("disk-loops", "Drops in a loop, with fsync", loops::durable_commits),
    workload("rollbacks", "Rollbacks in a loop, with fsync", loops::rollbacks),
    workload("big-drop", "One big drop", big_tables::one_drop),
    workload("thousand", "A thousand drops at a full pool", many_tables::thousand),
    workload("bulk", "Many relations at once", many_tables::bulk),
    workload("beside-drops", "OLTP beside a drop each second", bystanders::beside_small_drops),
    workload("beside-big-drop", "OLTP beside one big drop", bystanders::beside_big_drop),
    workload(
        "beside-pooled-drop",
        "OLTP beside one big drop that frees no memory",
        bystanders::beside_pooled_drop,
    ),
    workload("beside-xfs-drop", "OLTP beside one big drop on XFS", bystanders::on_xfs),
    workload(
        "beside-slow-drop",
        "OLTP beside one big drop on a slow disk",
        bystanders::on_slow_disk,
    ),
    workload(
        "beside-discard-drop",
        "OLTP beside one big drop on a disk that pays for every discard",
        bystanders::on_disk_that_pays_for_discards,
    ),
    workload("freed-memory", "Commits beside freeing, without PostgreSQL", freed_memory::run),
    workload("no-drops", "pgbench with no drops", bystanders::no_drops),
    workload("query-cost", "What the library costs a query", query_cost::count),
    workload("pacing", "The pace against its settings", worker::pacing),
    workload("million", "A million drops", worker::million),
    workload(
        "full-graveyard",
        "Checkpoint and restart with a full graveyard",
        worker::full_graveyard,
    ),
    workload("replay", "Crash recovery", replay::crash_recovery),
    workload("standby-lag", "A standby's lag", replay::standby_lag),
    workload("remote-apply", "A big drop under remote_apply", big_tables::remote_apply),
    workload("repeated-truncate", "Repeated TRUNCATE", in_place::repeated_truncate),
    workload("trim", "VACUUM gives back an empty tail", tails::short_tail),
    workload("queue", "A queue table under autovacuum", tails::queue_table),
    workload("lock-queue", "A DROP behind a report", lock_queue::run),
    workload("lock-jobs", "Whole jobs behind a report", lock_jobs::on_primary),
    workload("lock-replay", "Whole jobs behind a report on a standby", lock_jobs::on_standby),
    workload("lock-cost", "What max_lock_stall costs with no conflict", lock_cost::count),
    workload("two-phase", "Prepared drops in a loop", loops::two_phase),
    workload("prepared-drop", "One big prepared drop", big_tables::prepared_drop),
    workload("many-kept", "Keeping and purging many tables", keeping::many_tables),
    workload(
        "beside-kept-drop",
        "OLTP beside the keeping of a dirty table",
        keeping::beside_dirty_table,
    ),
    workload("drop-database", "DROP DATABASE", big_tables::drop_database),
    workload("undo", "Keeping and restoring", undo::run),
    workload("undo-xid", "Recording definitions, and undoing a transaction", undo_xid::run),
    workload("orphans", "Finding and freeing orphans", orphans::run),
    workload("describe", "Keeping many partitions", describing::run),
    workload("on-commit", "ON COMMIT DELETE ROWS", in_place::on_commit),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|workload| workload.name)
}

pub fn chosen(names: &[String]) -> Vec<&'static Workload> {
    let is_chosen = |name| names.is_empty() || names.iter().any(|chosen| chosen == name);
    ALL.iter().filter(|workload| is_chosen(workload.name)).collect()
}
