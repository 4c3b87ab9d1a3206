//! The values of a kept TOAST table, found through an index that is made for the occasion.

use kept::Unreadable;
use kept::toast::{Assembly, Chunk};
use kept::tuple::Pointer;
use kept::visibility::Visibility;

use super::bytes::Bytes;
use super::commit_log::ServerLog;
use super::heap_files::{HeapFiles, PAGE};
use super::kept_table::KeptTable;
use super::refusal::unreadable;
use super::sorted_file::{SortedFile, Sorter};
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;

pub struct Toast<'a> {
    table: &'a KeptTable,
    heap: HeapFiles<'a>,
    oid: u32,
    /// Has a [`key`] for each value and each block that holds chunks of it.
    index: SortedFile,
    /// The keys of the value that is being fetched.
    keys: Vec<i64>,
    page: Bytes,
    loaded: Option<u64>,
}

/// A value's id in the upper half, and a block in the lower.
fn key(value: u32, block: u32) -> i64 {
    (u64::from(value) << 32 | u64::from(block)) as i64
}

impl<'a> Toast<'a> {
    /// `progress` is told of each block that is read.
    pub fn index(
        table: &'a KeptTable,
        oid: u32,
        mut progress: impl FnMut(),
    ) -> Result<Self, Report> {
        let (id, mut heap, mut sorter) = (table.id(), HeapFiles::toast(table), Sorter::new());
        heap.scan(|block, page| {
            let (mut values, mut fields) = (Vec::new(), Vec::new());
            for tuple in page.tuples() {
                let chunk = tuple.and_then(|tuple| Chunk::of(&tuple, &mut fields));
                values.extend(chunk.map_err(|why| unreadable(id, why))?.map(|chunk| chunk.value));
            }
            values.sort_unstable();
            values.dedup();
            values.into_iter().for_each(|value| sorter.add(key(value, block as u32)));
            progress();
            Ok(())
        })?;
        let page = Bytes::zeroed(PAGE).map_err(|why| unreadable(id, why))?;
        Ok(Self { table, heap, oid, index: sorter.finish(), keys: Vec::new(), page, loaded: None })
    }

    /// The value as a varlena, which is still compressed if it was.
    pub fn fetch(&mut self, pointer: Pointer) -> Result<Bytes, Report> {
        let id = self.table.id();
        self.index.find(key(pointer.value, 0)..=key(pointer.value, u32::MAX), &mut self.keys);
        // A damaged pointer must not make us allocate more than its chunks could hold.
        if pointer.table != self.oid || pointer.varlena_bytes() > self.keys.len() * PAGE + 4 {
            return Err(unreadable(id, Unreadable::Damaged("a TOAST chunk is missing")));
        }
        let mut varlena =
            Bytes::zeroed(pointer.varlena_bytes()).map_err(|why| unreadable(id, why))?;
        if self.assemble(pointer, &mut varlena, None)?.is_err() {
            // Core gives out an id again once the index has no entry for it, though the dead chunks
            // of its last value may still be there. Only then is it worth asking the commit log.
            let mut visibility = Visibility::of_toast(ServerLog, self.table.description.horizon);
            let without_dead = self.assemble(pointer, &mut varlena, Some(&mut visibility))?;
            without_dead.map_err(|why| unreadable(id, why))?;
        }
        Ok(varlena)
    }

    /// The outer error is one of reading. The inner says that the chunks do not make up the value.
    fn assemble(
        &mut self,
        pointer: Pointer,
        varlena: &mut [u8],
        mut without_dead: Option<&mut Visibility<ServerLog>>,
    ) -> Result<kept::Result<()>, Report> {
        let id = self.table.id();
        let mut assembly =
            Assembly::new(pointer, varlena, PAGE).map_err(|why| unreadable(id, why))?;
        for block in self.keys.iter().map(|&key| u64::from(key as u32)) {
            process::check_for_interrupts();
            if self.loaded.replace(block) != Some(block) {
                self.heap.read(block, &mut self.page)?;
            }
            let mut fields = Vec::new();
            let added =
                self.heap.verify(&mut self.page, 0, block)?.tuples().try_for_each(|tuple| {
                    let tuple = tuple?;
                    match Chunk::of(&tuple, &mut fields)? {
                        Some(chunk) if chunk.value == pointer.value => {
                            let is_dead =
                                without_dead.as_mut().is_some_and(|it| it.is_surely_dead(&tuple));
                            if is_dead { Ok(()) } else { assembly.add(&chunk) }
                        }
                        _ => Ok(()),
                    }
                });
            if added.is_err() {
                return Ok(added);
            }
        }
        Ok(assembly.finish())
    }
}
