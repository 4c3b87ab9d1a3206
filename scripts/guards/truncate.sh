# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard repeated_truncate::triggers_find_the_table_as_it_is src/hooks.rs \
    'send(Event::FunctionLookedUp(function));' ''
guard repeated_truncate::triggers_find_the_table_as_it_is src/hooks.rs \
    'event == FmgrHookEventType::FHET_START' 'false'
guard repeated_truncate::the_condition_of_a_trigger_finds_the_indexes src/hooks.rs \
    '(OAT_FUNCTION_EXECUTE, ..) =>' '(OAT_FUNCTION_EXECUTE, ..) if false =>'
guard repeated_truncate::an_spgist_index_forgets_its_old_pages src/truncate/truncation.rs \
    'forget_method_cache(&index);' ''
guard repeated_truncate::the_rows_survive_a_crash_at_any_wal_level src/truncate/truncation.rs \
    'log(relation, blocks);' ''
guard temp_tables::a_table_that_takes_the_oid_of_a_vanished_one_is_left_alone src/truncate/on_commit/registry.rs \
    'self.forget(&[relation]);' ''
guard temp_tables::a_commit_cancelled_in_mid_truncation_is_made_up_for src/truncate/on_commit/registry.rs \
    'half_truncated: true' 'half_truncated: false'
guard vacuum::a_vacuum_that_is_interrupted_has_stock_s_error_and_leaves_the_dead_rows_counted \
    src/truncate/tail/vacuum.rs 'recounted.take_back(&table);' 'let _ = recounted;'
guard vacuum::a_cancel_between_two_slices_leaves_relpages_right src/truncate/tail/cut.rs \
    'cancel::is_pending().then_some(holdoff)' '{ drop(holdoff); process::check_for_interrupts(); None::<()> }'
guard vacuum::a_cancel_does_not_wait_for_a_transaction_that_has_updated_the_table_s_row \
    src/truncate/tail/cut.rs '!heap.row_is_being_updated()' 'true'
