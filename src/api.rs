//! The SQL functions that `sql/lazy_drop--*.sql` declares.

use pgrx::pg_sys::Datum;

use crate::events::interest;
use crate::monitoring::{status, views};
use crate::pg::utils::elog::Report;
use crate::pg::utils::fmgr::{Call, sql_function};
use crate::worker::control;

/// Any of them may leave something behind that the end of its transaction must clear.
macro_rules! export {
    ($symbol:literal => $function:path) => {
        sql_function!($symbol => |call| {
            interest::set(true);
            $function(call)
        });
    };
}

export!("lazy_drop_graves" => views::graves);
export!("lazy_drop_graveyard_rows" => views::graveyard_rows);
export!("lazy_drop_history_rows" => views::history);
export!("lazy_drop_volumes_rows" => views::volumes);
export!("lazy_drop_status" => status::status);
export!("lazy_drop_stats_row" => status::stats_row);
export!("lazy_drop_drain" => control::drain);
export!("lazy_drop_pause" => control::pause);
export!("lazy_drop_resume" => control::resume);
export!("lazy_drop_stats_reset" => control::stats_reset);
export!("lazy_drop_trim_table" => crate::truncate::tail::trim_table);
export!("lazy_drop_kept_rows" => crate::undo::kept_rows);
export!("lazy_drop_restore" => crate::undo::restore);
export!("lazy_drop_restore_many" => crate::undo::restore_many);
export!("lazy_drop_kept_by_database_rows" => crate::undo::kept_by_database_rows);
export!("lazy_drop_keep_longer" => crate::undo::keep_longer);
export!("lazy_drop_purge" => crate::undo::purge);
export!("lazy_drop_undo" => crate::undo::undo);
export!("lazy_drop_undo_plan" => crate::undo::undo_plan);
export!("lazy_drop_undo_definition" => crate::undo::primitives::definition);
export!("lazy_drop_undo_kept_columns" => crate::undo::primitives::kept_columns);
export!("lazy_drop_undo_require_room" => crate::undo::primitives::require_room);
export!("lazy_drop_undo_execute" => crate::undo::primitives::execute);
export!("lazy_drop_orphans" => orphans);
export!("lazy_drop_reclaim" => reclaim);

// One feature does not import another, so `orphans` gets here what it needs of `drop`.

fn orphans(call: Call) -> Result<Datum, Report> {
    crate::orphans::orphans(call, crate::drop::for_each_remembered)
}

fn reclaim(call: Call) -> Result<Datum, Report> {
    crate::orphans::reclaim(call, crate::drop::for_each_remembered, crate::drop::adopt_label)
}
