//! The definitions of all that one transaction dropped: lines of JSON in the database's encoding, which
//! only the server parses.
//!
//! They lie inside the descriptions of that transaction's kept tables, and so are exactly as durable
//! and go when those go. Long ones are cut into pieces, each behind a checksummed [`Heading`].

use memory::{OutOfMemory, TryPush};
use serde::{Deserialize, Serialize};

use crate::{Result, Unreadable, ensure, line};

/// That of the headings and of what the lines mean.
const VERSION: u32 = 1;
pub const LONGEST: usize = 64 << 20;
pub const LONGEST_PIECE: usize = 4 << 20;
/// No piece is longer with its heading.
pub const LONGEST_SECTION: usize = LONGEST_PIECE + 256;

/// The names of these fields are the format on disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Heading {
    version: u32,
    /// The place of this piece in the whole.
    offset: u64,
    whole_bytes: u64,
    whole_crc32: u32,
}

/// Definitions that are being dealt out to kept tables.
pub struct Whole<'a> {
    text: &'a [u8],
    crc32: u32,
}

impl<'a> Whole<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, crc32: crc32fast::hash(text) }
    }

    pub fn pieces(&self) -> usize {
        self.text.len().div_ceil(LONGEST_PIECE)
    }

    /// What a description's file holds of piece `number`.
    pub fn section(&self, number: usize) -> std::result::Result<Vec<u8>, OutOfMemory> {
        let offset = number * LONGEST_PIECE;
        let piece = &self.text[offset..self.text.len().min(offset + LONGEST_PIECE)];
        let heading = Heading {
            version: VERSION,
            offset: offset as u64,
            whole_bytes: self.text.len() as u64,
            whole_crc32: self.crc32,
        };
        let mut section = Vec::new();
        line::append(&mut section, &heading)?;
        memory::try_reserve(|| section.try_reserve_exact(piece.len()))?;
        section.extend_from_slice(piece);
        Ok(section)
    }
}

/// Puts the pieces together again. They may come in any order, and more than once.
#[derive(Default)]
pub struct Assembly {
    pieces: Vec<(Heading, Vec<u8>)>,
}

impl Assembly {
    /// Returns whether it is the first piece, without which there is no whole.
    pub fn add(&mut self, mut section: &[u8]) -> Result<bool> {
        let heading: Heading = line::parse(line::take(&mut section)?)?;
        if heading.version > VERSION {
            return Err(Unreadable::NewerFormat(heading.version));
        }
        ensure(heading.whole_bytes <= LONGEST as u64, "the definitions are too long")?;
        let is_whole = section.len() as u64 == heading.whole_bytes;
        ensure(!is_whole || crc32fast::hash(section) == heading.whole_crc32, FAILS_CHECKSUM)?;
        if self.pieces.iter().all(|(known, _)| known.offset != heading.offset) {
            let mut piece = Vec::new();
            piece.try_extend(section.iter().copied())?;
            self.pieces.try_push((heading, piece))?;
        }
        Ok(heading.offset == 0)
    }

    /// None if a piece is missing.
    pub fn finish(mut self) -> Result<Option<Vec<u8>>> {
        self.pieces.sort_unstable_by_key(|(heading, _)| heading.offset);
        let Some(&(first, _)) = self.pieces.first() else { return Ok(None) };
        let mut text = Vec::new();
        for (heading, piece) in self.pieces {
            if heading.offset != text.len() as u64 {
                return Ok(None);
            }
            memory::try_reserve(|| text.try_reserve_exact(piece.len()))?;
            text.extend_from_slice(&piece);
        }
        if (text.len() as u64) < first.whole_bytes {
            return Ok(None);
        }
        ensure(crc32fast::hash(&text) == first.whole_crc32, FAILS_CHECKSUM)?;
        Ok(Some(text))
    }
}

const FAILS_CHECKSUM: &str = "the definitions fail their checksum";
