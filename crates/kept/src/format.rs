//! A description's file. It has a line with the format's version, one with the [`Description`], and
//! once it is published one with the [`Seal`]. The last two are JSON behind its CRC-32 in hex.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::description::{Description, Seal};
use crate::{Result, Unreadable, ensure};

const HEADING: &str = "lazy_drop kept table, format ";
const VERSION: u32 = 1;
/// No longer file is written or parsed, which bounds the parser's time and memory.
pub const LONGEST_FILE: usize = 16 << 20;
/// What a seal may take: 32 TB of heap and as much of TOAST, in segments of 1 GB.
const ROOM_FOR_SEAL: usize = 5 << 20;

/// The file as the dropping transaction writes it. None if it would be too long.
pub fn begin(description: &Description) -> Option<Vec<u8>> {
    let file = [format!("{HEADING}{VERSION}\n").into_bytes(), line(description)].concat();
    (file.len() + ROOM_FOR_SEAL <= LONGEST_FILE).then_some(file)
}

/// What is appended to it before it is published.
pub fn end(seal: &Seal) -> Vec<u8> {
    line(seal)
}

/// Reads a file whether it is published or not.
pub fn description(file: &[u8]) -> Result<Description> {
    split(file).map(|(description, _)| description)
}

pub fn published(file: &[u8]) -> Result<(Description, Seal)> {
    let (description, rest) = split(file)?;
    let (seal, rest): (Seal, _) = parse_line(rest)?;
    ensure(rest.is_empty(), "the description goes on past its end")?;
    ensure(seal.covers(&description), "the description's sizes disagree")?;
    Ok((description, seal))
}

fn split(file: &[u8]) -> Result<(Description, &[u8])> {
    ensure(file.len() <= LONGEST_FILE, "the description is too long")?;
    let (heading, rest) = next_line(file)?;
    let version =
        str::from_utf8(heading).ok().and_then(|line| line.strip_prefix(HEADING)?.parse().ok());
    match version {
        Some(VERSION) => {}
        Some(newer) if newer > VERSION => return Err(Unreadable::NewerFormat(newer)),
        _ => return Err(Unreadable::Damaged("the file is not a description")),
    }
    let (description, rest): (Description, _) = parse_line(rest)?;
    description.check()?;
    Ok((description, rest))
}

fn line(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("these types have no map keys to fail on");
    [checksum(&json).as_bytes(), &json, b"\n"].concat()
}

fn checksum(json: &[u8]) -> String {
    format!("{:08x} ", crc32fast::hash(json))
}

fn next_line(bytes: &[u8]) -> Result<(&[u8], &[u8])> {
    let end = bytes.iter().position(|&byte| byte == b'\n');
    let end = end.ok_or(Unreadable::Damaged("the description is cut short"))?;
    Ok((&bytes[..end], &bytes[end + 1..]))
}

fn parse_line<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8])> {
    let (line, rest) = next_line(bytes)?;
    let (stated, json) = line.split_at(line.len().min(9));
    ensure(stated == checksum(json).as_bytes(), "the description fails its checksum")?;
    let value = serde_json::from_slice(json);
    Ok((value.map_err(|_| Unreadable::Damaged("the description cannot be parsed"))?, rest))
}
