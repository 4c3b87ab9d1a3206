# Read by scripts/test-guards. The numbers are those of the steps in src/orphans/rule.rs.
# shellcheck shell=bash disable=SC2154

freeing=orphans::freeing::a_load_that_was_killed_is_freed_at_the_pace_and_on_standbys
numbers=orphans::refusals::it_frees_nothing_if_any_number_is_no_orphan
preconditions=orphans::refusals::it_needs_a_transaction_of_its_own_and_sound_catalogs
waiting=orphans::rule::it_waits_for_transactions_that_may_own_a_file_and_names_them
deleting=orphans::rule::storage_that_someone_else_will_delete_is_no_orphan

# 1
guard "$freeing" src/orphans/rule.rs 'pg_sys::PreventCommandDuringRecovery(function.as_ptr());' ''
guard "$preconditions" src/orphans/rule.rs 'pg_sys::PreventInTransactionBlock(true, function.as_ptr());' ''
guard "$preconditions" src/orphans/rule.rs 'strike_own_deletes(&mut suspects);' ''
guard "$waiting" src/orphans/rule.rs 'lock_database()?;' ''
# 2
guard "$numbers" src/orphans/suspects.rs ' || first.state.bytes == 0' ''
# 3
guard "$waiting" src/orphans/rule.rs 'strike_relations(&mut suspects);' ''
guard "$numbers" src/orphans/catalogs.rs \
    '0 => compat::mapped_file_number(relation.oid, relation.relisshared),' '0 => None,'
# 4
guard "$waiting" src/orphans/rule.rs 'transactions::wait_for_running(scope, timeout)?;' ''
guard "$waiting" src/orphans/transactions.rs ' && !only_waits_for_others(vxid)' ''
# 5
guard "$waiting" src/orphans/rule.rs 'strike_relations(suspects);' ''
guard "$deleting" src/orphans/rule.rs 'strike_locator(suspects, locator, Alibi::PreparedDrop)' '_ = locator'
# 6
guard "$deleting" src/orphans/rule.rs 'transactions::wait_for_pending_deletes();' ''
# 7
guard "$deleting" src/orphans/rule.rs 'strike_locator(suspects, grave.locator, Alibi::Grave);' ''
guard "$deleting" src/orphans/rule.rs 'strike_changed(suspects)?;' ''
guard orphans::freeing::an_orphan_that_a_checkpoint_writes_meanwhile_is_not_left_out_in_silence \
    src/orphans/rule.rs 'suspects.strike(number, Alibi::Written);' '_ = number;'
# 8
guard "$preconditions" src/orphans/catalogs.rs 'lost = Some(column.attrelid);' ''
guard "$preconditions" src/orphans/catalogs.rs 'if missing.is_empty() {' 'if true {'
# Deletes need a commit record, and so a transaction id.
guard "$freeing" src/orphans/functions.rs 'xact::assign_xid();' ''
