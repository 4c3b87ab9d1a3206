# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard power_cuts::through_keeping_publishing_and_expiry crates/disk/src/kept/publish.rs \
    'if fsync {
        file.sync_all()?;' 'if fsync {'
guard prepared::another_connection_commits_and_a_standby_without_the_library_follows src/drop/prepared.rs \
    'clog::did_commit(xid) == Some(true)' 'xid == 0'
guard prepared::a_prepare_that_fails_and_another_database_s_commit_delete_nothing \
    crates/graveyard/src/prepared.rs 'self.locator.database == database &&' '(database > 0) &&'
guard prepared::it_waits_for_a_synchronous_standby_only_once src/drop/prepared.rs \
    'xact::commit_locally();' ''
guard undo::restoring::it_hurries_a_paused_worker_and_leaves_the_kept_table_as_it_was src/undo/claimant.rs \
    '!write_buffer::is_dirty(buffer)' 'true'
guard undo::keeping::a_database_that_moves_keeps_its_tables_also_through_replay src/drop/replay.rs \
    'rmgr::xid_of(record) != 0' 'true'
guard undo::hosts::a_write_that_fails_as_the_worker_exits_holds_up_neither_a_checkpoint_nor_a_shutdown \
    src/undo/giving_up.rs 'folder::bar_from_publication(files.table());' ''
guard undo::pins::a_restore_outlasts_kept_until_and_keeps_off_a_purge \
    crates/graveyard/src/keeping/ledger.rs '<= clocks.wall && !entry.is_pinned' '<= clocks.wall'
guard undo::pins::a_restore_may_cross_the_reserve_but_not_the_margin crates/graveyard/src/keeping/pressure.rs \
    'may_hold_copy || is_recent(self.pinned_at, now)' 'false'
guard undo::pins::a_full_disk_costs_only_the_tables_that_are_kept_on_it src/undo/full_disks.rs \
    'failure.device.load(SeqCst) == device
            &&' 'device > 0 &&'
guard undo::keeping::keep_longer_stops_the_clock_and_every_database_shows_in_one_view \
    crates/disk/src/kept/withdraw.rs 'extension::kept_until(files, now)? > now' 'false'
guard undo::fallbacks::a_sequence_in_use_or_a_checkpoint_costs_no_table src/undo/write_buffer.rs \
    'pg_sys::PageSetChecksumInplace(page.0.as_mut_ptr().cast(), tag.block);' ''
guard undo::pins::a_full_disk_costs_only_the_tables_that_are_kept_on_it src/undo/full_disks.rs \
    '|| pins::is_restoring()' '|| pins::is_restoring() && false'
guard undo::fallbacks::a_shutdown_while_a_backend_puts_a_table_aside_loses_none src/undo/keeper.rs \
    'const LONGEST: Duration = Duration::from_secs(60);' 'const LONGEST: Duration = Duration::ZERO;'
