//! Reading the pages of a kept heap, and the values of its TOAST table. Nothing passes unverified.

use std::fs::File;
use std::os::unix::fs::FileExt;

use disk::kept::files::{Files, open_regular};
use disk::kept::publish::modified;
use kept::Unreadable;
use kept::description::{Description, Proof, Segment};
use kept::page::Page;
use kept::toast::{Assembly, Chunk};
use kept::tuple::Pointer;
use pgrx::PgSqlErrorCode::*;

use super::bytes::Bytes;
use super::listing::refuse;
use super::sorted_file::{SortedFile, Sorter};
use crate::pg::BLOCK;
use crate::pg::storage::smgr::SEGMENT_BYTES;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;

const PAGE: usize = BLOCK as usize;
const PAGES_PER_READ: usize = 32;
const PAGES_PER_SEGMENT: u64 = SEGMENT_BYTES / BLOCK;

pub fn refused(id: u64, why: Unreadable) -> Report {
    let code = match why {
        Unreadable::Damaged(_) => ERRCODE_DATA_CORRUPTED,
        _ => ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
    };
    refuse(id, code, why.to_string())
}

pub struct HeapFiles<'a> {
    files: &'a Files,
    is_toast: bool,
    segments: &'a [Segment],
    has_checksums: bool,
    /// One at a time, since a table may have more segments than a process may open.
    open: Option<(usize, File)>,
}

impl<'a> HeapFiles<'a> {
    pub fn new(
        files: &'a Files,
        table: &Description,
        is_toast: bool,
        segments: &'a [Segment],
    ) -> Self {
        Self { files, is_toast, segments, has_checksums: table.data_checksums, open: None }
    }

    fn damaged(&self, what: &'static str) -> Report {
        refused(self.files.id, Unreadable::Damaged(what))
    }

    /// Fills `buffer` with the pages from `block` on, which lie in one segment.
    fn read(&mut self, block: u64, buffer: &mut [u8]) -> Result<(), Report> {
        let number = (block / PAGES_PER_SEGMENT) as usize;
        let path = || self.files.segment(self.is_toast, number);
        let failed = |error: std::io::Error| {
            let why = format!("\"{}\" could not be read: {error}", path().display());
            refuse(self.files.id, ERRCODE_DATA_CORRUPTED, why)
                .hint("It may have expired or been purged meanwhile.")
        };
        if self.open.as_ref().is_none_or(|(open, _)| *open != number) {
            let file = open_regular(&path()).map_err(failed)?;
            let (stat, Segment { bytes, proof }) =
                (file.metadata().map_err(failed)?, self.segments[number]);
            let is_whole = bytes == SEGMENT_BYTES
                || bytes.is_multiple_of(BLOCK)
                    && bytes < SEGMENT_BYTES
                    && number + 1 == self.segments.len();
            if stat.len() != bytes || !is_whole {
                return Err(self.damaged("a file does not have the size that it was kept with"));
            } else if matches!(proof, Proof::Modified(time) if time != modified(&stat)) {
                return Err(self.damaged("a file has been modified since it was kept"));
            }
            self.open = Some((number, file));
        }
        let (_, file) = self.open.as_ref().expect("it was just opened");
        file.read_exact_at(buffer, block % PAGES_PER_SEGMENT * BLOCK).map_err(failed)
    }

    fn verify<'b>(
        &self,
        buffer: &'b mut Bytes,
        index: usize,
        block: u64,
    ) -> Result<Page<'b>, Report> {
        let checksum = self.has_checksums.then(|| buffer.page_checksum(index * PAGE, block as u32));
        Page::verify(&buffer[index * PAGE..][..PAGE], checksum)
            .map_err(|why| refused(self.files.id, why))
    }

    /// Visits every page. A segment's checksum fails only after its pages have been visited.
    pub fn scan(
        &mut self,
        mut visit: impl FnMut(u64, Page) -> Result<(), Report>,
    ) -> Result<(), Report> {
        let mut buffer = Bytes::zeroed(PAGES_PER_READ * PAGE);
        for (first, segment) in (0..).step_by(PAGES_PER_SEGMENT as usize).zip(self.segments) {
            let (end, mut hasher) =
                (first + segment.bytes.div_ceil(BLOCK), crc32fast::Hasher::new());
            for start in (first..end).step_by(PAGES_PER_READ) {
                process::check_for_interrupts();
                let pages = PAGES_PER_READ.min((end - start) as usize);
                self.read(start, &mut buffer[..pages * PAGE])?;
                if let Proof::Crc32(_) = segment.proof {
                    hasher.update(&buffer[..pages * PAGE]);
                }
                for (index, block) in (0..pages).zip(start..) {
                    visit(block, self.verify(&mut buffer, index, block)?)?;
                }
            }
            if matches!(segment.proof, Proof::Crc32(sum) if sum != hasher.finalize()) {
                return Err(self.damaged("a file fails its checksum"));
            }
        }
        Ok(())
    }
}

/// A TOAST table, with an index of the blocks that hold each value.
pub struct Toast<'a> {
    heap: HeapFiles<'a>,
    oid: u32,
    index: SortedFile,
    blocks: Vec<i64>,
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
        mut heap: HeapFiles<'a>,
        oid: u32,
        mut progress: impl FnMut(),
    ) -> Result<Self, Report> {
        let (id, mut sorter) = (heap.files.id, Sorter::new());
        heap.scan(|block, page| {
            let (mut values, mut fields) = (Vec::new(), Vec::new());
            for tuple in page.tuples() {
                let chunk = tuple.and_then(|tuple| Chunk::of(&tuple, &mut fields));
                values.extend(chunk.map_err(|why| refused(id, why))?.map(|chunk| chunk.value));
            }
            values.sort_unstable();
            values.dedup();
            values.into_iter().for_each(|value| sorter.add(key(value, block as u32)));
            progress();
            Ok(())
        })?;
        Ok(Self {
            heap,
            oid,
            index: sorter.finish(),
            blocks: Vec::new(),
            page: Bytes::zeroed(PAGE),
            loaded: None,
        })
    }

    /// The value as a varlena, which is still compressed if it was.
    pub fn fetch(&mut self, pointer: Pointer) -> Result<Bytes, Report> {
        let id = self.heap.files.id;
        self.index.find(key(pointer.value, 0)..=key(pointer.value, u32::MAX), &mut self.blocks);
        // A damaged pointer must not make us allocate more than its chunks could hold.
        if pointer.table != self.oid || pointer.varlena_bytes() > self.blocks.len() * PAGE + 4 {
            return Err(self.heap.damaged("a TOAST chunk is missing"));
        }
        let mut varlena = Bytes::zeroed(pointer.varlena_bytes());
        let mut assembly = Assembly::new(pointer, &mut varlena, PAGE);
        for block in self.blocks.iter().map(|&key| u64::from(key as u32)) {
            process::check_for_interrupts();
            if self.loaded.replace(block) != Some(block) {
                self.heap.read(block, &mut self.page)?;
            }
            let mut fields = Vec::new();
            let added =
                self.heap.verify(&mut self.page, 0, block)?.tuples().try_for_each(|tuple| {
                    let chunk = Chunk::of(&tuple?, &mut fields)?
                        .filter(|chunk| chunk.value == pointer.value);
                    chunk.map_or(Ok(()), |chunk| assembly.add(&chunk))
                });
            added.map_err(|why| refused(id, why))?;
        }
        assembly.finish().map_err(|why| refused(id, why))?;
        Ok(varlena)
    }
}
