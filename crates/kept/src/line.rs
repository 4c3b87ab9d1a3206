//! One line of a description's file: JSON behind its CRC-32 in hex. Neither writing nor parsing one
//! aborts the process when memory runs out.

use std::marker::PhantomData;
use std::{fmt, io};

use memory::{OutOfMemory, TryPush};
use serde::de::{self, DeserializeOwned, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::{Result, Unreadable, ensure};

/// Eight digits and a space.
const CHECKSUM_BYTES: usize = 9;
/// How a list that ran out of memory says so through `serde`'s error.
const OUT_OF_MEMORY: &str = "out of memory";

/// Appends a value's line to `file`, which after a failure is as it was.
pub fn append(file: &mut Vec<u8>, value: &impl Serialize) -> std::result::Result<(), OutOfMemory> {
    let start = file.len();
    if append_unchecked(&mut Growing(file), value).is_err() {
        file.truncate(start);
        return Err(OutOfMemory);
    }
    let end = file.len() - 1;
    let (stated, json) = file[start..end].split_at_mut(CHECKSUM_BYTES);
    stated.copy_from_slice(&checksum(json));
    Ok(())
}

fn append_unchecked(file: &mut impl io::Write, value: &impl Serialize) -> io::Result<()> {
    file.write_all(&[0; CHECKSUM_BYTES])?;
    serde_json::to_writer(&mut *file, value)?;
    file.write_all(b"\n")
}

struct Growing<'a>(&'a mut Vec<u8>);

impl io::Write for Growing<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.capacity() - self.0.len() < bytes.len() {
            let grown = memory::try_reserve(|| self.0.try_reserve(bytes.len()));
            grown.map_err(|_| io::ErrorKind::OutOfMemory)?;
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes).map(drop)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn checksum(json: &[u8]) -> [u8; CHECKSUM_BYTES] {
    use io::Write;
    let mut text = [0; CHECKSUM_BYTES];
    write!(&mut text[..], "{:08x} ", crc32fast::hash(json)).expect("it has room for any checksum");
    text
}

/// Takes the first line off `rest`, and returns it without its end.
pub(crate) fn take<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let end = rest.iter().position(|&byte| byte == b'\n');
    let end = end.ok_or(Unreadable::Damaged("the description is cut short"))?;
    let line = &rest[..end];
    *rest = &rest[end + 1..];
    Ok(line)
}

pub(crate) fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    const UNPARSED: &str = "the description cannot be parsed";
    let (stated, json) = line.split_at(line.len().min(CHECKSUM_BYTES));
    ensure(stated == checksum(json), "the description fails its checksum")?;
    ensure(needs_little_scratch(json), UNPARSED)?;
    serde_json::from_slice(json).map_err(|error| {
        if error.to_string().starts_with(OUT_OF_MEMORY) {
            Unreadable::OutOfMemory
        } else {
            Unreadable::Damaged(UNPARSED)
        }
    })
}

/// `serde_json` allocates, with no way to fail, for the longest string and for the deepest nesting.
/// No real description comes near either limit.
fn needs_little_scratch(json: &[u8]) -> bool {
    const LONGEST_STRING: usize = 1024;
    const DEEPEST: i32 = 32;
    let (mut depth, mut string_start, mut at) = (0, None, 0);
    while let Some(byte) = json.get(at) {
        match (byte, string_start) {
            (_, Some(start)) if at - start > LONGEST_STRING => return false,
            (b'\\', Some(_)) => at += 1,
            (b'"', Some(_)) => string_start = None,
            (b'"', None) => string_start = Some(at),
            (b'[' | b'{', None) if depth == DEEPEST => return false,
            (b'[' | b'{', None) => depth += 1,
            (b']' | b'}', None) => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    true
}

/// For `#[serde(deserialize_with)]` on every `Vec`, whose own way aborts when memory runs out.
pub(crate) fn list<'de, D, T>(deserializer: D) -> std::result::Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    deserializer.deserialize_seq(List(PhantomData))
}

struct List<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Vec<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element()? {
            if list.try_push(item).is_err() {
                // The error needs a little memory itself.
                drop(list);
                return Err(de::Error::custom(OUT_OF_MEMORY));
            }
        }
        Ok(list)
    }
}
