//! An array value, as `utils/array.h` lays it out. Each carries the OID of its element type, and so
//! has to be changed to fit a type that was made again.

use std::ops::Range;

use crate::tuple::{Field, Layout};
use crate::{Result, Unreadable, ensure, u32_at};

/// `sizeof(ArrayType)`, the offset of its `elemtype`, and `MAXDIM`.
const HEADER: usize = 16;
const ELEMENT_TYPE: usize = 12;
const MOST_DIMENSIONS: usize = 6;

const INVALID: &str = "an array has an invalid header";

/// Walks over the elements of one array, which it does not borrow, so that they can be changed.
pub struct Elements {
    layout: Layout,
    count: usize,
    next: usize,
    /// Where the bitmap of nulls begins, if there is one.
    bitmap: Option<usize>,
    offset: usize,
}

impl Elements {
    /// Refuses an array that is compressed or has a short header.
    pub fn of(array: &[u8], element_type: u32, layout: Layout) -> Result<Self> {
        ensure(array.len() >= HEADER && u32_at(array, ELEMENT_TYPE) == element_type, INVALID)?;
        ensure(u32_at(array, 0) as usize == array.len() << 2, INVALID)?;
        let (dimensions, data_offset) = (u32_at(array, 4) as usize, u32_at(array, 8) as usize);
        ensure(dimensions <= MOST_DIMENSIONS && HEADER + 8 * dimensions <= array.len(), INVALID)?;
        let count = (0..dimensions)
            .map(|dimension| u32_at(array, HEADER + 4 * dimension))
            .try_fold(u32::from(dimensions > 0), u32::checked_mul)
            .ok_or(Unreadable::Damaged(INVALID))? as usize;
        let bounds_end = HEADER + 8 * dimensions;
        if data_offset == 0 {
            return Ok(Self { layout, count, next: 0, bitmap: None, offset: bounds_end });
        }
        let bitmap_end = bounds_end + count.div_ceil(8);
        ensure(
            data_offset == bitmap_end.next_multiple_of(8) && bitmap_end <= array.len(),
            INVALID,
        )?;
        Ok(Self { layout, count, next: 0, bitmap: Some(bounds_end), offset: data_offset })
    }

    /// Where the next element lies that is not NULL.
    pub fn next_in(&mut self, array: &[u8]) -> Result<Option<Range<usize>>> {
        let is_present = |index: &usize| {
            self.bitmap.is_none_or(|start| array[start + index / 8] >> (index % 8) & 1 == 1)
        };
        let Some(index) = (self.next..self.count).find(is_present) else { return Ok(None) };
        self.next = index + 1;
        // Unlike the values of a row, an element with a short header is aligned too.
        self.offset = self.offset.next_multiple_of(self.layout.align.into());
        match Field::read(array, &mut self.offset, self.layout)? {
            Field::Inline(value) => Ok(Some(self.offset - value.len()..self.offset)),
            _ => Err(Unreadable::Damaged("an array holds a TOAST pointer")),
        }
    }
}

/// `array` has passed [`Elements::of`].
pub fn set_element_type(array: &mut [u8], element_type: u32) {
    array[ELEMENT_TYPE..HEADER].copy_from_slice(&element_type.to_le_bytes());
}
