# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard locks::waiting::inside_a_commit_it_waits_as_stock_and_after_a_failed_block_it_does_not \
    src/locks/mod.rs 'statements::is_ending_block()' 'false'
