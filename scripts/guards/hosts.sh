# Read by scripts/test-guards.
# shellcheck shell=bash disable=SC2154

guard hosts::file_systems::on_overlayfs_a_drop_copies_nothing_up crates/disk/src/links.rs \
    'stat.f_type as u32 == libc::OVERLAYFS_SUPER_MAGIC as u32' 'stat.f_type == 0'
guard hosts::file_systems::with_few_inodes_new_tables_fit_as_in_stock crates/graveyard/src/room.rs \
    'self.free_inodes < inode_reserve' 'false'
