//! Reading the pages of a kept heap or TOAST heap. Nothing passes unverified.

use std::fs::File;
use std::os::unix::fs::FileExt;

use disk::kept::files::{Files, open_regular};
use disk::kept::publish::modified;
use kept::Unreadable;
use kept::description::{Proof, Segment};
use kept::page::Page;
use pgrx::PgSqlErrorCode::*;

use super::bytes::Bytes;
use super::kept_table::KeptTable;
use super::refusal::{refuse, unreadable};
use crate::pg::BLOCK;
use crate::pg::storage::smgr::SEGMENT_BYTES;
use crate::pg::utils::elog::Report;
use crate::pg::utils::process;

pub const PAGE: usize = BLOCK as usize;
const PAGES_PER_READ: usize = 32;
const PAGES_PER_SEGMENT: u64 = SEGMENT_BYTES / BLOCK;

pub struct HeapFiles<'a> {
    files: &'a Files,
    is_toast: bool,
    segments: &'a [Segment],
    has_checksums: bool,
    /// One at a time, since a table may have more segments than a process may open.
    open: Option<OpenSegment>,
}

struct OpenSegment {
    number: usize,
    file: File,
    modified: i64,
}

impl<'a> HeapFiles<'a> {
    pub fn heap(table: &'a KeptTable) -> Self {
        let (files, has_checksums) = (&table.files, table.description.data_checksums);
        Self { files, is_toast: false, segments: &table.seal.heap, has_checksums, open: None }
    }

    pub fn toast(table: &'a KeptTable) -> Self {
        Self { is_toast: true, segments: &table.seal.toast, ..Self::heap(table) }
    }

    fn damaged(&self, what: &'static str) -> Report {
        unreadable(self.files.id, Unreadable::Damaged(what))
    }

    /// Fills `buffer` with the pages from `block` on, which lie in one segment.
    pub fn read(&mut self, block: u64, buffer: &mut [u8]) -> Result<(), Report> {
        let number = (block / PAGES_PER_SEGMENT) as usize;
        let path = || self.files.segment(self.is_toast, number);
        let failed = |error: std::io::Error| {
            let why = format!("\"{}\" could not be read: {error}", path().display());
            refuse(self.files.id, ERRCODE_DATA_CORRUPTED, why)
                .hint("It may have expired or been purged meanwhile.")
        };
        if self.open.as_ref().is_none_or(|open| open.number != number) {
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
            self.open = Some(OpenSegment { number, file, modified: modified(&stat) });
        }
        let open = self.open.as_ref().expect("it was just opened");
        open.file.read_exact_at(buffer, block % PAGES_PER_SEGMENT * BLOCK).map_err(failed)?;
        // A shortage can cost a table that is being read. The worker may then punch holes into its
        // files, and a hole reads as pages that are empty.
        if modified(&open.file.metadata().map_err(failed)?) != open.modified {
            return Err(failed(std::io::Error::other("it has changed since it was opened")));
        }
        Ok(())
    }

    pub fn verify<'b>(
        &self,
        buffer: &'b mut Bytes,
        index: usize,
        block: u64,
    ) -> Result<Page<'b>, Report> {
        let checksum = self.has_checksums.then(|| buffer.page_checksum(index * PAGE, block as u32));
        Page::verify(&buffer[index * PAGE..][..PAGE], checksum)
            .map_err(|why| unreadable(self.files.id, why))
    }

    /// Visits every page. A segment's checksum fails only after its pages have been visited.
    pub fn scan(
        &mut self,
        mut visit: impl FnMut(u64, Page) -> Result<(), Report>,
    ) -> Result<(), Report> {
        let mut buffer =
            Bytes::zeroed(PAGES_PER_READ * PAGE).map_err(|why| unreadable(self.files.id, why))?;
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
