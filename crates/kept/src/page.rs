//! A heap page, as `storage/bufpage.h` and `storage/itemid.h` lay it out.

use crate::tuple::Tuple;
use crate::{Result, ensure, u16_at, u32_at};

/// `SizeOfPageHeaderData`, `PG_PAGE_LAYOUT_VERSION` and `PD_VALID_FLAG_BITS`.
const HEADER: usize = 24;
const LAYOUT_VERSION: usize = 4;
const VALID_FLAGS: u16 = 0x7;
const LP_NORMAL: u32 = 1;

pub struct Page<'a> {
    bytes: &'a [u8],
    line_pointers: &'a [u8],
    upper: usize,
}

impl<'a> Page<'a> {
    /// Makes the checks of `PageIsVerified`, and those that hold for any heap. `checksum` is what
    /// `pg_checksum_page` gives, where data checksums were on.
    pub fn verify(bytes: &'a [u8], checksum: Option<u16>) -> Result<Self> {
        ensure(bytes.len() >= HEADER, "a page is cut short")?;
        let [lower, upper, special, size] =
            [12, 14, 16, 18].map(|at| usize::from(u16_at(bytes, at)));
        if upper == 0 {
            ensure(bytes.iter().all(|&byte| byte == 0), "a page has an invalid header")?;
            return Ok(Self { bytes, line_pointers: &[], upper });
        }
        ensure(checksum.is_none_or(|sum| sum == u16_at(bytes, 8)), "a page fails its checksum")?;
        ensure(
            u16_at(bytes, 10) & !VALID_FLAGS == 0
                && (HEADER..=upper).contains(&lower)
                && lower.is_multiple_of(4)
                && upper <= special
                && special == bytes.len()
                && size == bytes.len() | LAYOUT_VERSION,
            "a page has an invalid header",
        )?;
        Ok(Self { bytes, line_pointers: &bytes[HEADER..lower], upper })
    }

    /// All versions of rows on the page, live or dead.
    pub fn tuples(&self) -> impl Iterator<Item = Result<Tuple<'a>>> {
        let items = self.line_pointers.chunks_exact(4).map(|item| u32_at(item, 0));
        items.filter(|item| item >> 15 & 0x3 == LP_NORMAL).map(|item| {
            let (start, length) = ((item & 0x7fff) as usize, (item >> 17) as usize);
            ensure(
                start >= self.upper
                    && start.is_multiple_of(8)
                    && start + length <= self.bytes.len(),
                "a line pointer points outside its page",
            )?;
            Tuple::parse(&self.bytes[start..start + length])
        })
    }
}
