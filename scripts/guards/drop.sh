# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard invariants::no_buffer_outlives_its_file src/pg/storage/dropped.rs \
    'self.next_buffer = buffer + 1;' 'let _ = buffer;'
guard invariants::no_checkpoint_completes_past_an_unreaped_grave crates/graveyard/src/checkpoint.rs \
    '!held && (!overdue' '!held && (true'
guard invariants::a_checkpoint_that_is_held_already_waits_for_an_overdue_drop_too \
    crates/graveyard/src/checkpoint.rs '!held && (!overdue' '!held && (true'
guard faults::checkpoint_and_then_a_crash crates/graveyard/src/checkpoint.rs \
    'record.is_overdue(self.passed)' 'false'
guard invariants::a_drop_that_a_checkpoint_has_got_past_is_left_to_core crates/graveyard/src/checkpoint.rs \
    'self.passed = redo;' ''
guard invariants::without_full_page_writes_a_checkpoint_ends_after_the_round src/worker/steps.rs \
    'graveyard.hold_checkpoint_completion()' '_ = graveyard'
guard invariants::wal_is_flushed_before_a_file_is_touched src/pg/storage/dropped.rs \
    'xlog::flush(self.record_end);' ''
guard invariants::a_big_rollback_survives_a_crash src/drop/handover.rs \
    'xlog::flush(record.end);' ''
guard standby::a_crash_at_each_step_of_a_replayed_drop src/pg/storage/dropped.rs \
    'xlog::flush(self.record_end);' ''
guard invariants::a_file_number_is_not_reused_while_its_grave_lives crates/disk/src/links.rs \
    'File::create(spare).and_then(|_| fs::rename(spare, file))' 'fs::remove_file(file)'
guard invariants::under_minimal_wal_a_savepoint_rollback_is_left_to_core src/drop/handover.rs \
    'if xlog::is_minimal()' 'if false'
guard fallbacks::a_sequence_that_someone_still_reads_is_left_to_core src/drop/handover.rs \
    'readers::may_remain(ending)' 'false'
guard faults::error src/drop/handover.rs \
    'attempt(|| offer(deletes, ending))' 'Some(offer(deletes, ending))'
guard disk::a_table_that_takes_most_of_its_tablespace_is_reloaded_while_paused crates/graveyard/src/room.rs \
    'if free < reserve {' 'if false {'
guard configurations::a_file_with_a_second_link_keeps_its_contents crates/disk/src/shrinking.rs \
    'stat.nlink() > 1' 'false'
guard hooks::truncate_follows_a_name_that_another_connection_has_dropped_or_reused \
    src/drop/labels.rs 'statements::add_truncated(table);' \
    'crate::pg::catalog::as_of::CatalogAsOf::now().table_with_dependents(table);'
guard readers::a_cursor_that_outlives_a_savepoint src/drop/handover.rs \
    'readers::may_remain(ending)' 'false'
# Before 17, a scan has no read stream that goes on with the old storage.
if (($(major_of "$pg_config") >= 17)); then
    guard readers::a_cursor_loads_no_buffer_behind_the_sweep src/drop/handover.rs \
        'readers::may_remain(ending)' 'false'
fi
guard readers::the_worker_passes_over_a_pinned_grave_and_comes_back_to_it src/pg/storage/dropped.rs \
    'self.set.remove(&tag.locator);' ''
guard stalls::the_first_segment_of_a_grave_that_was_passed_stays_for_good src/worker/round.rs \
    'if !passed {' 'if true {'
guard standby::a_sequence_can_be_read_while_the_drop_of_its_old_storage_is_replayed src/drop/replay.rs \
    'if deletes.may_be_read {' 'if false {'
guard power_cuts::after_a_checkpoint src/worker/sync.rs 'if !xlog::fsync() {' 'if true {'
guard power_cuts::after_small_graves_and_then_an_empty_one crates/disk/src/sync.rs \
    'journal::commit(&directory)' 'File::open(&directory).and_then(|one| one.sync_all())'
guard file_systems::a_table_that_never_reached_the_disk_is_not_written_also_behind_other_graves \
    crates/disk/src/shrinking.rs 'size_without_unwritten(file).unwrap_or(unfreed.end)' 'unfreed.end'
guard file_systems::ext4_is_not_made_to_discard_the_same_space_at_every_step crates/disk/src/freeing.rs \
    '&& is_on_ext4(file)' '&& false'
guard file_systems::a_hole_counts_as_freed_once_whichever_worker_frees_the_rest crates/disk/src/freeing.rs \
    '|offset| offset / BLOCK * BLOCK' '|_| 0'
guard databases::two_that_free_the_same_trash_spare_a_backup_s_link crates/disk/src/shrinking.rs \
    'fs::rename(path, path)?;' ''
guard databases::a_file_that_core_has_not_removed_gets_into_no_trash src/drop/database.rs '&& is_gone' ''
guard faults::an_error_after_the_graves_are_admitted_leaves_them_to_the_worker_alone src/storage/shared.rs \
    'contain(|| {' '(|work: &mut dyn FnMut()| Ok::<_, ()>(work()))(&mut || {'
guard memory::allocations_fail_from_every_point_of_a_round src/worker/life.rs '    set_memory_aside();' ''
guard memory::allocations_fail_from_every_point_of_a_drop_and_a_rollback crates/memory/src/allocator.rs \
    '!MAY_FAIL.get()' 'false'
guard memory::the_first_error_of_a_process_and_the_thousandth_are_caught_without_memory src/pg/utils/mcxt.rs \
    'pg_sys::MemoryContextReset(self.0);' ''
guard memory::the_first_error_of_a_process_and_the_thousandth_are_caught_without_memory src/pg/utils/mcxt.rs \
    '_ = elog::contain(|| std::panic::resume_unwind(Box::new(())));' ''
guard memory::replay_without_memory_leaves_the_drop_to_core src/drop/replay.rs 'outcome::attempt(step)' 'step()'
guard configurations::logical_replication_of_truncate src/hooks.rs 'smgr::commit_has_deletes()' 'false'
guard stalls::any_transaction_or_a_look_at_the_views_lets_the_checkpoint_through src/hooks.rs \
    'if watchdog::is_due()' 'if false'
