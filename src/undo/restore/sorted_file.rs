//! A set of numbers that may be larger than memory: sorted by `tuplesort` within
//! `maintenance_work_mem`, and then searched in a temporary file.

use std::ops::RangeInclusive;
use std::ptr::null_mut;

use memory::TryPush;
use pgrx::pg_sys::{self, Datum, Oid};

use super::compat;
use crate::pg::BLOCK;
use crate::pg::utils::mcxt::OrRaise;
use crate::pg::utils::process;

const PER_BLOCK: usize = BLOCK as usize / size_of::<i64>();

/// After an error, the abort frees its memory and its files.
pub struct Sorter(*mut pg_sys::Tuplesortstate);

impl Sorter {
    pub fn new() -> Self {
        // SAFETY: an ordinary sort of `bigint`, in the memory of the calling query.
        Self(unsafe {
            let (less, memory) = (pg_sys::Int8LessOperator.into(), pg_sys::maintenance_work_mem);
            pg_sys::tuplesort_begin_datum(
                pg_sys::INT8OID,
                less,
                Oid::INVALID,
                false,
                memory,
                null_mut(),
                0,
            )
        })
    }

    pub fn add(&mut self, number: i64) {
        // SAFETY: the sort is open, and its type is passed by value.
        unsafe { pg_sys::tuplesort_putdatum(self.0, number.into(), false) }
    }

    pub fn finish(self) -> SortedFile {
        let (mut firsts, mut block) = (Vec::new(), Vec::with_capacity(PER_BLOCK));
        let mut number = Datum::null();
        // SAFETY: the sort is read to its end and then closed. Core copies each block's bytes.
        unsafe {
            pg_sys::tuplesort_performsort(self.0);
            pg_sys::PrepareTempTablespaces();
            let file = pg_sys::BufFileCreateTemp(false);
            loop {
                block.clear();
                while block.len() < PER_BLOCK && compat::tuplesort_next(self.0, &mut number) {
                    block.push(number.value() as i64);
                }
                let Some(&first) = block.first() else { break };
                firsts.try_push(first).or_raise();
                pg_sys::BufFileWrite(file, block.as_mut_ptr().cast(), size_of_val(&block[..]));
                process::check_for_interrupts();
            }
            pg_sys::tuplesort_end(self.0);
            SortedFile { file, firsts, loaded: None, block }
        }
    }
}

pub struct SortedFile {
    file: *mut pg_sys::BufFile,
    /// The first number of each block.
    firsts: Vec<i64>,
    loaded: Option<usize>,
    block: Vec<i64>,
}

impl SortedFile {
    /// Replaces `found` with the numbers in `range`.
    pub fn find(&mut self, range: RangeInclusive<i64>, found: &mut Vec<i64>) {
        found.clear();
        let start = self.firsts.partition_point(|first| first <= range.start()).saturating_sub(1);
        for index in start..self.firsts.partition_point(|first| first <= range.end()) {
            self.load(index);
            let from = self.block.partition_point(|number| number < range.start());
            let numbers = self.block[from..].iter().take_while(|number| range.contains(number));
            found.try_extend(numbers.copied()).or_raise();
        }
    }

    fn load(&mut self, index: usize) {
        if self.loaded.replace(index) != Some(index) {
            self.block.resize(PER_BLOCK, 0);
            // SAFETY: the file is open, and core writes no more than the block holds.
            let read = unsafe {
                assert_eq!(pg_sys::BufFileSeekBlock(self.file, index as _), 0);
                pg_sys::BufFileRead(self.file, self.block.as_mut_ptr().cast(), BLOCK as usize)
            };
            self.block.truncate(read / size_of::<i64>());
        }
    }
}

impl Drop for SortedFile {
    fn drop(&mut self) {
        // After an ERROR, the abort closes it.
        if !std::thread::panicking() {
            // SAFETY: the file is open, and this was its only handle.
            unsafe { pg_sys::BufFileClose(self.file) }
        }
    }
}
