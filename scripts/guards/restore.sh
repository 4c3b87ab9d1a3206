# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard undo::restoring::a_copy_of_the_cluster_in_another_history_refuses \
    src/undo/restore/kept_table.rs '!history::includes(&timeline::timelines(), seal)' 'false'
guard undo::restoring::it_shows_no_one_rows_that_they_could_not_have_read src/undo/listing.rs \
    'miscinit::has_privileges_of(table.owner)' 'true'
guard undo::restoring::a_member_of_a_superuser_role_gets_no_table_of_a_schema_that_it_may_not_use \
    src/undo/describe/draft.rs '!catalog::is_superuser(role)' 'true'
guard undo::restoring::dead_toast_chunks_with_the_id_of_a_live_value_are_passed_over \
    src/undo/restore/toast.rs 'Some(&mut visibility)' 'None'
guard undo::types::a_type_of_the_same_name_is_not_enough src/undo/restore/types.rs \
    'now.identity.owner != stored.identity.owner' 'false'
guard undo::types::the_constraints_of_a_domain_that_was_made_again_do_not_run_as_the_superuser \
    src/undo/restore/domain_check.rs 'self.runs_as.unwrap_or(user)' 'user'
guard undo::types::a_composite_that_was_altered_and_altered_back_is_refused_or_can_be_read \
    src/undo/describe/catalog.rs 'versions == WithVersions::Yes' 'false'
guard undo::describing::a_column_that_the_same_transaction_dropped_first_comes_back \
    src/undo/describe/columns.rs 'if storage == table.locator()' 'if true'
guard undo::describing::a_table_whose_rows_lie_elsewhere_never_looks_as_if_it_were_kept_whole \
    src/undo/describe/other_rows.rs '|| has_children(CatalogAsOf::START)' ''
guard undo::damage::a_description_that_asks_for_all_memory_gets_an_error crates/kept/src/line.rs \
    'list.try_push(item).is_err()' '{ list.push(item); false }'
guard undo::restoring::what_the_dropping_transaction_did_to_a_table_opens_it_to_no_one \
    src/undo/describe/draft.rs 'original.relowner == row.relowner' 'true'
guard undo::types::the_constraints_of_a_domain_cannot_read_the_table_that_is_being_filled \
    src/undo/restore/new_table.rs 'make_private(oid, row_security);' ''
