//! The SQL functions that `sql/lazy_drop--*.sql` declares.

use pgrx::pg_sys::Datum;

use crate::monitoring::{status, views};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, sql_function};
use crate::worker::control;

sql_function!("lazy_drop_graves" => views::graves);
sql_function!("lazy_drop_graveyard_rows" => views::graveyard_rows);
sql_function!("lazy_drop_history_rows" => views::history);
sql_function!("lazy_drop_volumes_rows" => views::volumes);
sql_function!("lazy_drop_status" => status::status);
sql_function!("lazy_drop_stats_row" => status::stats_row);
sql_function!("lazy_drop_drain" => control::drain);
sql_function!("lazy_drop_pause" => control::pause);
sql_function!("lazy_drop_resume" => control::resume);
sql_function!("lazy_drop_stats_reset" => control::stats_reset);
sql_function!("lazy_drop_trim_table" => crate::truncate::tail::trim_table);
sql_function!("lazy_drop_kept_rows" => crate::undo::kept_rows);
sql_function!("lazy_drop_restore" => crate::undo::restore);
sql_function!("lazy_drop_restore_many" => crate::undo::restore_many);
sql_function!("lazy_drop_kept_by_database_rows" => crate::undo::kept_by_database_rows);
sql_function!("lazy_drop_keep_longer" => crate::undo::keep_longer);
sql_function!("lazy_drop_purge" => crate::undo::purge);
sql_function!("lazy_drop_orphans" => orphans);
sql_function!("lazy_drop_reclaim" => reclaim);

// One feature does not import another, so `orphans` gets here what it needs of `drop`.

fn orphans(call: Call) -> Result<Datum, Report> {
    crate::orphans::orphans(call, crate::drop::for_each_remembered)
}

fn reclaim(call: Call) -> Result<Datum, Report> {
    crate::orphans::reclaim(call, crate::drop::for_each_remembered, crate::drop::adopt_label)
}
sql_function!("lazy_drop_undo" => crate::undo::undo);
sql_function!("lazy_drop_undo_plan" => crate::undo::undo_plan);
sql_function!("lazy_drop_undo_definition" => crate::undo::primitives::definition);
sql_function!("lazy_drop_undo_kept_columns" => crate::undo::primitives::kept_columns);
sql_function!("lazy_drop_undo_require_room" => crate::undo::primitives::require_room);
sql_function!("lazy_drop_undo_execute" => crate::undo::primitives::execute);
