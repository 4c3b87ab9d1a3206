# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard undo::restoring::a_copy_of_the_cluster_in_another_history_refuses src/undo/restoring.rs \
    '!history::includes(&timeline::timelines(), &seal)' 'false'
guard undo::restoring::it_shows_no_one_rows_that_they_could_not_have_read src/undo/listing.rs \
    'miscinit::has_privileges_of(table.owner)' 'true'
