//! A row version, as `access/htup_details.h` and `varatt.h` lay it out.

use serde::{Deserialize, Serialize};

use crate::{Result, Unreadable, ensure, u16_at, u32_at};

/// `SizeofHeapTupleHeader`, and bits of `t_infomask` and `t_infomask2`.
const HEADER: usize = 23;
const HEAP_HASNULL: u16 = 0x0001;
const HEAP_NATTS_MASK: u16 = 0x07ff;
/// The first bytes of a TOAST pointer: `VARATT_IS_1B_E`, and `VARTAG_ONDISK`.
const EXTERNAL: u8 = 0x01;
const ON_DISK: u8 = 18;
/// `VARHDRSZ`, and `VARLENA_EXTSIZE_MASK`, which is also the size of the largest varlena.
pub(crate) const VARLENA_HEADER: usize = 4;
const SIZE_MASK: u32 = (1 << 30) - 1;

const TOO_LONG: Unreadable = Unreadable::Damaged("a value goes past the end of its row");

/// How the values of a column or a type lie in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// As `attlen`: -1 for a varlena, and -2 for a C string.
    pub length: i16,
    /// In bytes.
    pub align: u8,
}

impl Layout {
    pub(crate) fn is_possible(self) -> bool {
        matches!(self.length, -2 | -1 | 1..) && matches!(self.align, 1 | 2 | 4 | 8)
    }
}

pub struct Tuple<'a> {
    pub(crate) xmin: u32,
    pub(crate) xmax: u32,
    /// `t_cid`.
    pub(crate) command: u32,
    pub(crate) infomask: u16,
    columns: usize,
    /// Empty if no value is null.
    present: &'a [u8],
    data: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field<'a> {
    Null,
    /// The whole value, with its header if it has one, aligned as far as the page is.
    Inline(&'a [u8]),
    Toasted(Pointer),
}

/// Core's `varatt_external`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointer {
    pub value: u32,
    pub table: u32,
    stored_bytes: u32,
    pub(crate) is_compressed: bool,
}

impl Pointer {
    const SIZE: usize = 16;

    fn parse(bytes: &[u8]) -> Result<Self> {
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

impl<'a> Tuple<'a> {
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        ensure(bytes.len() >= HEADER, "a row is cut short")?;
        let columns = usize::from(u16_at(bytes, 18) & HEAP_NATTS_MASK);
        let infomask = u16_at(bytes, 20);
        let bitmap = if infomask & HEAP_HASNULL == 0 { 0 } else { columns.div_ceil(8) };
        // A row from before PostgreSQL 12 may have had an OID before its data.
        let start = usize::from(bytes[22]);
        ensure(
            (HEADER + bitmap..=bytes.len()).contains(&start) && start.is_multiple_of(8),
            "a row has an invalid header",
        )?;
        let [xmin, xmax, command] = [0, 4, 8].map(|at| u32_at(bytes, at));
        let (present, data) = (&bytes[HEADER..HEADER + bitmap], &bytes[start..]);
        Ok(Self { xmin, xmax, command, infomask, columns, present, data })
    }

    /// Splits the row as `heap_deform_tuple` does. Columns that are younger than it get no field.
    pub fn split(&self, layouts: &[Layout], fields: &mut Vec<Field<'a>>) -> Result<()> {
        fields.clear();
        let layouts = layouts.get(..self.columns);
        let layouts =
            layouts.ok_or(Unreadable::Damaged("a row has more columns than its table"))?;
        let mut offset = 0;
        for (column, &layout) in layouts.iter().enumerate() {
            let is_null =
                self.present.get(column / 8).is_some_and(|bits| bits >> (column % 8) & 1 == 0);
            fields.push(if is_null {
                Field::Null
            } else {
                Field::read(self.data, &mut offset, layout)?
            });
        }
        ensure(offset == self.data.len(), "a row is longer than its values")
    }
}

impl<'a> Field<'a> {
    /// Reads the value at `offset`, or after the padding there, and moves `offset` past it.
    #[inline]
    pub fn read(data: &'a [u8], offset: &mut usize, layout: Layout) -> Result<Self> {
        // A varlena with a header of one byte is not aligned, and that byte is odd.
        let is_short =
            |at: usize| layout.length == -1 && data.get(at).is_some_and(|byte| byte & 1 == 1);
        let mask = usize::from(layout.align) - 1;
        let start = if is_short(*offset) { *offset } else { (*offset + mask) & !mask };
        let rest = data.get(start..).ok_or(TOO_LONG)?;
        let length = match layout.length {
            -1 => varlena_length(rest)?,
            -2 => rest.iter().position(|&byte| byte == 0).ok_or(TOO_LONG)? + 1,
            fixed => fixed as usize,
        };
        let value = rest.get(..length).ok_or(TOO_LONG)?;
        *offset = start + length;
        match value {
            [EXTERNAL, _, pointer @ ..] if layout.length == -1 => {
                Pointer::parse(pointer).map(Self::Toasted)
            }
            _ => Ok(Self::Inline(value)),
        }
    }
}

/// `VARSIZE_ANY`. Any other kind of external value would be a pointer into memory.
#[inline]
fn varlena_length(bytes: &[u8]) -> Result<usize> {
    match *bytes {
        [EXTERNAL, ON_DISK, ..] => Ok(2 + Pointer::SIZE),
        [EXTERNAL, ..] => Err(Unreadable::Damaged("a TOAST pointer is of an unknown kind")),
        [first, ..] if first & 1 == 1 => Ok(usize::from(first >> 1)),
        [first, _, _, _, ..] => {
            let length = (u32_at(bytes, 0) >> 2) as usize;
            let is_compressed = first & 2 != 0;
            ensure(
                length >= if is_compressed { 8 } else { 4 },
                "a value is shorter than its header",
            )?;
            Ok(length)
        }
        _ => Err(TOO_LONG),
    }
}
