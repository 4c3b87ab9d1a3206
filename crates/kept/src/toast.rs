//! Values that lie in a TOAST table, put together from their chunks as `heap_fetch_toast_slice`
//! does, but in any order.

use crate::tuple::{Field, Layout, Pointer, Tuple, VARLENA_HEADER};
use crate::{Result, Unreadable, ensure, u32_at, visibility};

const NUMBER: Layout = Layout { length: 4, align: 4 };
/// `chunk_id`, `chunk_seq` and `chunk_data`.
const CHUNK_COLUMNS: [Layout; 3] = [NUMBER, NUMBER, Layout { length: -1, align: 4 }];

pub struct Chunk<'a> {
    pub value: u32,
    sequence: usize,
    data: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// None for a row that no reader of TOAST would see. `fields` is scratch space.
    pub fn of(tuple: &Tuple<'a>, fields: &mut Vec<Field<'a>>) -> Result<Option<Self>> {
        if !visibility::is_visible_as_toast(tuple) {
            return Ok(None);
        }
        tuple.split(&CHUNK_COLUMNS, fields)?;
        let [Field::Inline(value), Field::Inline(sequence), Field::Inline(data)] = fields[..]
        else {
            return Err(Unreadable::Damaged("a TOAST chunk lacks a column"));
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
    pub fn new(pointer: Pointer, varlena: &'a mut [u8], page_bytes: usize) -> Result<Self> {
        let header = (varlena.len() as u32) << 2 | u32::from(pointer.is_compressed) << 1;
        let (start, data) = varlena.split_at_mut(VARLENA_HEADER);
        start.copy_from_slice(&header.to_le_bytes());
        // `TOAST_MAX_CHUNK_SIZE`: four rows to a page, less their headers and first two columns.
        let chunk_bytes = (((page_bytes - 40) / 4) & !7) - 36;
        let (chunks, mut found) = (data.len().div_ceil(chunk_bytes), Vec::new());
        memory::try_reserve(|| found.try_reserve_exact(chunks))?;
        found.resize(chunks, false);
        Ok(Self { data, chunk_bytes, found })
    }

    pub fn add(&mut self, chunk: &Chunk) -> Result<()> {
        let place = self.data.chunks_mut(self.chunk_bytes).nth(chunk.sequence);
        let place = place.filter(|place| place.len() == chunk.data.len());
        place
            .ok_or(Unreadable::Damaged("a TOAST chunk does not fit its value"))?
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
