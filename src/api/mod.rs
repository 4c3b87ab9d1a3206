//! The SQL functions that `sql/lazy_drop--*.sql` declares.

mod control;
mod views;

use crate::pg::fmgr::sql_function;

sql_function!("lazy_drop_graves" => views::graves);
sql_function!("lazy_drop_status" => views::status);
sql_function!("lazy_drop_stats_row" => views::stats_row);
sql_function!("lazy_drop_drain" => control::drain);
sql_function!("lazy_drop_pause" => control::pause);
sql_function!("lazy_drop_resume" => control::resume);
sql_function!("lazy_drop_stats_reset" => control::stats_reset);
sql_function!("lazy_drop_trim_table" => crate::truncate::tail::trim_table);
