//! Values that lie in a TOAST table, put together from their chunks as `heap_fetch_toast_slice`
//! does, but in any order.

use crate::description::Layout;
use crate::tuple::{Field, Tuple};
use crate::{Refusal, Result, ensure, u32_at, visibility};

/// `VARHDRSZ`, and `VARLENA_EXTSIZE_MASK`, which is also the size of the largest varlena.
const VARLENA_HEADER: usize = 4;
const SIZE_MASK: u32 = (1 << 30) - 1;

const NUMBER: Layout = Layout { length: 4, align: 4 };
/// `chunk_id`, `chunk_seq` and `chunk_data`.
const CHUNK_COLUMNS: [Layout; 3] = [NUMBER, NUMBER, Layout { length: -1, align: 4 }];

/// Core's `varatt_external`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointer {
    pub value: u32,
    pub table: u32,
    stored_bytes: u32,
    is_compressed: bool,
}

impl Pointer {
    pub(crate) const SIZE: usize = 16;

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let [raw_bytes, info, value, table] = [0, 4, 8, 12].map(|at| u32_at(bytes, at));
        let stored_bytes = info & SIZE_MASK;
        let with_header = stored_bytes + VARLENA_HEADER as u32;
        let is_compressed = with_header < raw_bytes;
        ensure(
            (with_header..=SIZE_MASK).contains(&raw_bytes) && (!is_compressed || stored_bytes >= 4),
            "a TOAST pointer has impossible sizes",
        )?;
        Ok(Self { value, table, stored_bytes, is_compressed })
    }

    /// The size of the varlena that it stands for.
    pub fn varlena_bytes(self) -> usize {
        VARLENA_HEADER + self.stored_bytes as usize
    }
}

pub struct Chunk<'a> {
    pub value: u32,
    sequence: usize,
    data: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// None for a row that no reader of TOAST would see. `fields` is only room to work in.
    pub fn of(tuple: &Tuple<'a>, fields: &mut Vec<Field<'a>>) -> Result<Option<Self>> {
        if !visibility::is_visible_as_toast(tuple) {
            return Ok(None);
        }
        tuple.split(&CHUNK_COLUMNS, fields)?;
        let [Field::Inline(value), Field::Inline(sequence), Field::Inline(data)] = fields[..]
        else {
            return Err(Refusal::Damaged("a TOAST chunk lacks a column"));
        };
        ensure(data[0] & 3 != 2, "a TOAST chunk is compressed")?;
        let data = &data[if data[0] & 1 == 1 { 1 } else { VARLENA_HEADER }..];
        Ok(Some(Self { value: u32_at(value, 0), sequence: u32_at(sequence, 0) as usize, data }))
    }
}

/// A value that is being put together.
pub struct Assembly<'a> {
    data: &'a mut [u8],
    chunk_bytes: usize,
    found: Vec<bool>,
}

impl<'a> Assembly<'a> {
    /// `varlena` has [`Pointer::varlena_bytes`]. A compressed value stays compressed.
    pub fn new(pointer: Pointer, varlena: &'a mut [u8], page_bytes: usize) -> Self {
        let header = (varlena.len() as u32) << 2 | u32::from(pointer.is_compressed) << 1;
        let (start, data) = varlena.split_at_mut(VARLENA_HEADER);
        start.copy_from_slice(&header.to_le_bytes());
        // `TOAST_MAX_CHUNK_SIZE`: four rows to a page, less their headers and first two columns.
        let chunk_bytes = (((page_bytes - 40) / 4) & !7) - 36;
        Self { found: vec![false; data.len().div_ceil(chunk_bytes)], data, chunk_bytes }
    }

    pub fn add(&mut self, chunk: &Chunk) -> Result<()> {
        let place = self.data.chunks_mut(self.chunk_bytes).nth(chunk.sequence);
        let place = place.filter(|place| place.len() == chunk.data.len());
        place
            .ok_or(Refusal::Damaged("a TOAST chunk does not fit its value"))?
            .copy_from_slice(chunk.data);
        ensure(
            !std::mem::replace(&mut self.found[chunk.sequence], true),
            "a TOAST chunk is there twice",
        )
    }

    pub fn finish(self) -> Result<()> {
        ensure(!self.found.contains(&false), "a TOAST chunk is missing")
    }
}
