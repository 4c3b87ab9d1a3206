# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard locks::waiting::inside_a_commit_it_waits_as_stock_and_after_a_failed_block_it_does_not \
    src/locks/mod.rs 'statements::is_ending_block()' 'false'
guard locks::queueing::a_cycle_through_a_waiter_is_left_to_core_to_untie \
    src/locks/deadlock.rs 'blockers.pids().chain(ahead)' 'blockers.pids().chain(ahead.take(0))'
guard locks::queueing::a_new_logical_slot_is_no_reason_to_join_the_queue \
    src/locks/waiters.rs 'uses_a_logical_slot(self.pid)' 'uses_a_logical_slot(-1)'
guard locks::queueing::a_transaction_that_has_written_to_the_table_lets_no_writer_overtake \
    src/locks/wait.rs 'deadlock::upgrades_a_lock(&self.failure)' 'false'
guard locks::queueing::a_deadlock_is_logged_with_its_queries \
    src/locks/errors.rs '!is_cores || !has_copy' 'true'
guard locks::timing::in_its_first_scan_a_statement_holds_only_what_it_holds_in_stock \
    src/locks/plan/detach.rs 'plan.scan_begins();' ''
guard locks::waiting::a_lock_that_comes_free_just_before_lock_timeout_is_taken \
    src/locks/wait.rs '(is_last_try || may_succeed)' '(!is_last_try && may_succeed)'
guard locks::waiting::a_try_meets_the_busy_partition_before_it_takes_the_free_ones \
    src/locks/attempt.rs '.filter(|&lock| holders.exist(lock))' '.take(0)'
guard locks::replay::at_cores_limit_the_report_is_cancelled_and_no_query_that_came_after_it \
    src/locks/replay.rs 'receipt.age() + stall + POLL >= limit' 'receipt.age() >= limit'
guard locks::replay::readers_pass_replay_until_it_has_a_reason_to_join_the_queue \
    src/locks/replay.rs 'extra_lag() > allowed' 'false'
guard locks::replay::a_shutdown_and_a_promotion_end_the_wait \
    src/locks/replay.rs 'IsPromoteSignaled() || pg_sys::PromoteIsTriggered()' 'false'
guard locks::timing::a_new_key_locks_the_partitions_as_in_stock_and_waits_for_their_writers_outside_the_queue \
    src/locks/plan/alter.rs 'if compat::ADD_CONSTRAINT_LOCKS_DESCENDANTS' 'if true'
guard locks::timing::attaching_a_table_that_has_the_foreign_key_lets_readers_of_the_referenced_table_pass \
    src/locks/plan/attach.rs 'watch_adopted_keys(plan, parent, &table);' ''
guard locks::waiting::inside_a_commit_it_waits_as_stock_and_after_a_failed_block_it_does_not \
    src/hooks.rs 'statements::note_end_of_block();' ''
