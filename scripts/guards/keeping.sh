# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard power_cuts::through_keeping_publishing_and_expiry crates/disk/src/kept/publish.rs \
    'fsync.then(|| file.sync_all()).transpose()?;
    let stat' 'let stat'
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
guard undo::keeping::a_folder_that_cannot_be_listed_loses_no_table src/undo/keeper.rs \
    '.is_err_and(|why| why.kind() == ErrorKind::NotFound)' '.is_ok() | true'
