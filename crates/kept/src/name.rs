//! An identifier as a description spells it: a string if it is UTF-8, and an array of bytes if not.

use std::fmt;

use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// `NAMEDATALEN` less the final zero.
pub const LONGEST_NAME: usize = 63;

/// An identifier, in the encoding of its database. Like core's `NameData`, it is padded with zeros.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name([u8; LONGEST_NAME]);

impl Name {
    /// Takes a name from a catalog, which holds no zero. Anything longer than a name is cut off.
    pub fn new(bytes: &[u8]) -> Self {
        let (mut name, length) = ([0; LONGEST_NAME], bytes.len().min(LONGEST_NAME));
        name[..length].copy_from_slice(&bytes[..length]);
        Self(name)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.0.iter().position(|&byte| byte == 0).unwrap_or(LONGEST_NAME)]
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.bytes().escape_ascii())
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.bytes()) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_seq(self.bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Spelling)
    }
}

struct Spelling;

impl<'de> Visitor<'de> for Spelling {
    type Value = Name;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Name, E> {
        let name = Name::new(bytes);
        if name.bytes() == bytes { Ok(name) } else { Err(E::custom("not a name")) }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Name, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Name, A::Error> {
        let mut bytes = [0; LONGEST_NAME + 1];
        for length in 0..bytes.len() {
            match array.next_element()? {
                Some(byte) => bytes[length] = byte,
                None => return self.visit_bytes(&bytes[..length]),
            }
        }
        self.visit_bytes(&bytes)
    }
}
