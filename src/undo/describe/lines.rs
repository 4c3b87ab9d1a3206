//! The lines with columns and types that this transaction's descriptions are made of. Each is held
//! once, however many tables it belongs to.

use std::ops::Range;

use kept::data_type::DataType;
use kept::row_type::Columns;
use memory::OutOfMemory;

use crate::pg::utils::local::Local;

static TEXT: Local<Vec<u8>> = Local::new(Vec::new());

/// Valid until it is forgotten.
#[derive(Clone)]
pub struct Line(Range<usize>);

impl Line {
    pub fn of_type(data_type: &DataType) -> Result<Self, OutOfMemory> {
        Self::add(|text| kept::format::append_type(text, data_type))
    }

    pub fn of_columns(columns: &Columns) -> Result<Self, OutOfMemory> {
        Self::add(|text| kept::format::append_columns(text, columns))
    }

    fn add(
        append: impl FnOnce(&mut Vec<u8>) -> Result<(), OutOfMemory>,
    ) -> Result<Self, OutOfMemory> {
        TEXT.with(|text| {
            let start = text.len();
            append(text)?;
            Ok(Self(start..text.len()))
        })
    }
}

pub fn length(lines: &[Line]) -> usize {
    lines.iter().map(|line| line.0.len()).sum()
}

pub fn append_to(file: &mut Vec<u8>, lines: &[Line]) -> Result<(), OutOfMemory> {
    memory::try_reserve(|| file.try_reserve_exact(length(lines)))?;
    TEXT.with(|text| lines.iter().for_each(|line| file.extend_from_slice(&text[line.0.clone()])));
    Ok(())
}

/// Forgets the lines that were added after `last`, or else all.
pub fn forget_after(last: Option<&Line>) {
    TEXT.with(|text| text.truncate(last.map_or(0, |line| line.0.end)));
}

#[inline]
pub fn clear() {
    TEXT.with(|text| *text = Vec::new());
}
