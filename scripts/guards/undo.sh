# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard undo::putback::accidents::no_code_of_an_owner_runs_as_the_superuser src/undo/putback/sql/definitions.sql \
    'CASE WHEN pg_temp.undo_has_expression(o) THEN o.owner END' 'NULL'
guard undo::putback::accidents::each_accident_is_undone_by_one_call src/undo/record/object.rs \
    'settings::pin(&settings::FOR_CONSTANTS);' ''
guard undo::putback::refusals::only_an_undo_that_commits_counts src/undo/putback/mod.rs \
    'marker::write(&recorded.carriers)?;' ''
guard undo::putback::refusals::what_would_come_back_otherwise_is_refused src/undo/putback/sql/run.sql \
    'PERFORM pg_temp.undo_verify();' ''
guard undo::putback::refusals::all_problems_are_listed_at_once_and_skip_leaves_them_out src/undo/putback/sql/problems.sql \
    'owner <> o.owner AND NOT' 'false AND NOT'
guard undo::putback::accidents::new_rows_stay_or_are_set_aside_but_never_merge src/undo/putback/sql/rows.sql \
    'WHERE sets_aside AND t.has_rows' 'WHERE false'
guard undo::putback::refusals::nothing_is_lost_or_merged_in_silence src/undo/putback/sql/run.sql \
    'PERFORM pg_temp.undo_refuse_referring_rows();' ''
guard undo::putback::owners::it_cannot_write_the_plan_or_stand_in_for_a_function src/undo/putback/primitives.rs \
    'spi.run(impostors, &[]) > 0' 'spi.run(impostors, &[]) > 9'
guard undo::putback::owners::it_cannot_skip_steps src/undo/putback/sql/run.sql \
    'FOREACH step IN ARRAY ARRAY(SELECT one FROM undo_step one ORDER BY position, n)' \
    'FOR step IN SELECT * FROM undo_step ORDER BY position, n'
guard undo::putback::owners::a_parent_that_another_session_has_replaced_gets_no_partition \
    src/undo/putback/sql/run.sql 'IF step.relation IS NOT NULL' 'IF false'
guard undo::putback::owners::a_superuser_s_table_does_not_call_it src/hooks.rs \
    'send(Event::FunctionLookedUp(function));' ''
guard undo::putback::refusals::nothing_is_lost_or_merged_in_silence src/undo/record/truncation.rs \
    'Rows::Discarded => Oid::INVALID' 'Rows::Discarded => table.row().relfilenode'
guard undo::putback::accidents::operators_that_are_printed_without_their_schema_keep_their_meaning \
    src/undo/putback/sql/run.sql "step.schemas <> '{}'" false
guard undo::putback::refusals::a_file_that_is_freed_while_it_is_read_is_not_taken_for_empty \
    src/undo/restore/heap_files.rs '!= open.modified' '== -1'
guard undo::putback::owners::its_function_cannot_cease_to_be_security_definer_halfway \
    src/undo/putback/step_guard.rs 'WrappedFunctionStarts(function) if is_running()' 'WrappedFunctionStarts(function) if false'
guard undo::putback::indexes::the_rows_that_come_back_are_in_the_index src/undo/putback/primitives.rs 'b"look" | ' ''
guard undo::putback::indexes::the_rows_that_come_back_are_in_the_index src/undo/putback/sql/definitions.sql \
    "maker, 'build'," 'maker,'
guard undo::putback::indexes::so_are_those_of_a_partition_that_is_attached_again \
    src/undo/putback/sql/definitions.sql "parent_owner, 'attach'," 'parent_owner,'
guard undo::putback::indexes::so_are_those_that_it_inserts_into_a_new_table_before_the_commit \
    src/undo/putback/primitives.rs 'pg_sys::RelationGetIndexPredicate(relation.0);' ''
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/primitives.rs 'settings::unpin(&settings::FOR_PRINTING);' ''
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql ':= pg_temp.undo_has_interpreted_support(o)' ':= false'
guard undo::putback::indexes::none_is_built_where_the_path_hides_a_built_in_object \
    src/undo/putback/sql/workspace.sql 'pg_temp.undo_hiding(usual) hiding' "pg_temp.undo_hiding('{}') hiding"
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql 'WHERE amopfamily = family' 'WHERE false'
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql 'IF pg_temp.undo_has_unnamed_equals(creation)' 'IF true'
guard undo::putback::indexes::no_function_runs_with_a_schema_that_sessions_lack \
    src/undo/putback/sql/indexes.sql 'OR pg_temp.undo_has_interpreted_call(o)' ''
guard undo::putback::indexes::no_function_runs_with_a_schema_that_sessions_lack \
    src/undo/putback/sql/indexes.sql 'SELECT pronargdefaults > 0' 'SELECT false'
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql "o.doc->'index' ? 'indisexclusion' OR amopmethod" amopmethod
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql 'RETURN pg_temp.undo_has_expression(o) OR EXISTS' 'RETURN EXISTS'
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql 'OR pg_temp.undo_has_expression(o))) members' ')) members'
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql "typtype <> 'p' OR" 'true OR'
guard undo::putback::indexes::one_is_built_with_the_settings_that_the_session_began_with \
    src/undo/putback/sql/indexes.sql "amname = 'gist'" false
guard undo::putback::indexes::nor_does_one_by_which_rows_are_compared \
    src/undo/putback/sql/indexes.sql "d.type = 'operator family'" false
guard undo::putback::indexes::nor_does_it_for_a_built_in_range_beside_one_with_such_a_function \
    src/undo/putback/sql/indexes.sql 'WHERE number = 0 AND' 'WHERE false AND'
guard undo::putback::accidents::one_that_is_back_with_its_extension_is_not \
    src/undo/putback/sql/objects.sql 'o.identity IN (SELECT' 'false AND o.identity IN (SELECT'
guard undo::putback::indexes::so_is_one_whose_class_was_made_again_with_its_extension \
    src/undo/putback/sql/indexes.sql '(pg_identify_object(c.tableoid, c.oid, 0)).identity = d.identity' 'c.oid = d.oid'
guard undo::putback::owners::it_cannot_free_a_name_for_an_object_of_its_own \
    src/undo/putback/step_guard.rs 'if !miscinit::is_superuser() {' 'if false {'
guard undo::putback::indexes::a_partition_whose_bound_would_name_something_else_is_refused \
    src/undo/putback/sql/run.sql "o.doc->'bound' <> found_now->'bound'" false
guard undo::putback::indexes::another_role_s_function_is_not_taken_for_a_built_in_one \
    src/undo/putback/sql/workspace.sql 'typnamespace = schema AND typrelid = 0' false
guard undo::putback::indexes::none_is_built_without_a_schema_that_its_function_may_need \
    src/undo/putback/sql/run.sql "action = 'build' AND why" 'false AND why'
guard undo::putback::owners::a_parallel_worker_does_not_call_it_for_a_superuser \
    src/undo/putback/step_guard.rs 'may_hold_expressions &&' 'may_hold_expressions && false &&'
guard undo::putback::owners::a_parallel_worker_does_not_call_it_for_a_superuser \
    src/hooks.rs 'event == FmgrHookEventType::FHET_END' false
guard undo::putback::indexes::one_that_was_made_valid_and_then_dropped_is_refused \
    src/undo/putback/sql/problems.sql 'o.oid IN (SELECT oid FROM undo_invalid_index)' false
guard undo::putback::indexes::so_are_those_that_the_session_inserts_afterwards src/undo/putback/mod.rs \
    'pg_sys::CacheInvalidateRelcacheAll();' ''
guard undo::putback::indexes::one_that_the_truncate_has_made_valid_is_reported src/undo/record/truncation.rs \
    'filter(|_| !is_valid)' 'filter(|_| !is_valid && false)'
guard undo::putback::accidents::what_used_an_extension_comes_back_once_that_is_made_again \
    src/undo/putback/sql/compare.sql ' indclass,' ''
