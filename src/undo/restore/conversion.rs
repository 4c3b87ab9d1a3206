//! Stored values hold OIDs: an enum's that of its label, and an array's that of its element type. They
//! have to change where the type is gone or was made again.

use kept::array::{self, Elements};
use kept::data_type::Label;
use kept::tuple::Layout;
use kept::{Result, Unreadable};

use super::bytes::{self, Bytes};
use super::domain_check::DomainCheck;

const NO_SUCH_LABEL: Unreadable = Unreadable::Damaged("a value is none of its enum's");

pub enum Conversion {
    /// For an enum that is gone. The labels are sorted by OID.
    EnumToText(Vec<Label>),
    NewOids(NewOids),
}

/// An array of a domain can hold arrays in turn. So a value has any number of levels of arrays, from the
/// outside in, and at their bottom there may be an enum.
#[derive(Default)]
pub struct NewOids {
    pub arrays: Vec<ArrayLevel>,
    /// Sorted by the stored OID.
    pub labels: Option<Vec<NewLabel>>,
}

pub struct ArrayLevel {
    pub stored_element: u32,
    pub new_element: u32,
    pub layout: Layout,
    pub by_value: bool,
    pub check: Option<DomainCheck>,
}

pub struct NewLabel {
    pub stored: u32,
    pub new: u32,
}

impl Conversion {
    /// # Safety
    /// `value` must have been measured by its type's layout, be aligned for it, and be no TOAST pointer.
    pub unsafe fn apply(&self, value: &[u8]) -> Result<Bytes> {
        match self {
            Self::EnumToText(labels) => label_as_text(labels, enum_oid(value)?),
            Self::NewOids(oids) => {
                let mut copy = if oids.arrays.is_empty() {
                    Bytes::copy_of(value)?
                } else {
                    // SAFETY: by the caller's promise, and an array is a varlena.
                    unsafe { Bytes::unpacked(value) }?
                };
                oids.write_into(&mut copy, 0)?;
                Ok(copy)
            }
        }
    }
}

impl NewOids {
    fn write_into(&self, value: &mut [u8], depth: usize) -> Result<()> {
        let Some(level) = self.arrays.get(depth) else { return self.write_label_into(value) };
        // SAFETY: it only raises an error if the stack is too deep.
        unsafe { pgrx::pg_sys::check_stack_depth() };
        let mut elements = Elements::of(value, level.stored_element, level.layout)?;
        array::set_element_type(value, level.new_element);
        while let Some(place) = elements.next_in(value)? {
            let element = &mut value[place];
            self.write_into(element, depth + 1)?;
            if let Some(check) = &level.check {
                // SAFETY: it was measured and aligned by the domain's layout, and has its new OIDs.
                unsafe { check.run(bytes::datum(element, level.by_value)) };
            }
        }
        Ok(())
    }

    fn write_label_into(&self, value: &mut [u8]) -> Result<()> {
        if let Some(labels) = &self.labels {
            let found = labels.binary_search_by_key(&enum_oid(value)?, |label| label.stored);
            value.copy_from_slice(&labels[found.map_err(|_| NO_SUCH_LABEL)?].new.to_ne_bytes());
        }
        Ok(())
    }
}

fn enum_oid(value: &[u8]) -> Result<u32> {
    value.try_into().map(u32::from_ne_bytes).map_err(|_| NO_SUCH_LABEL)
}

fn label_as_text(labels: &[Label], oid: u32) -> Result<Bytes> {
    const HEADER: usize = 4;
    let found = labels.binary_search_by_key(&oid, |label| label.oid);
    let label = labels[found.map_err(|_| NO_SUCH_LABEL)?].name.bytes();
    let mut text = Bytes::zeroed(HEADER + label.len())?;
    let header = (text.len() as u32) << 2;
    text[..HEADER].copy_from_slice(&header.to_le_bytes());
    text[HEADER..].copy_from_slice(label);
    Ok(text)
}
