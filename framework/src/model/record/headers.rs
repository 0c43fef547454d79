use std::fmt;

use super::Length;

/// One header of a [`Record`](super::Record).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    name: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// The name, as bytes: Kafka does not check that it is UTF-8.
    pub fn name(&self) -> &'a [u8] {
        self.name
    }

    /// The value, which may be null.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    pub(crate) fn new(name: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { name, value }
    }

    pub(super) fn append_to(self, bytes: &mut Vec<u8>) {
        for field in [Some(self.name), self.value] {
            bytes.extend_from_slice(&Length::of(field).0.to_ne_bytes());
            bytes.extend_from_slice(field.unwrap_or_default());
        }
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("name", &String::from_utf8_lossy(self.name))
            .field("value_len", &self.value.map(<[u8]>::len))
            .finish()
    }
}

/// The headers of a [`Record`](super::Record), in order.
#[derive(Clone)]
pub struct Headers<'a> {
    pub(super) rest: &'a [u8],
}

impl<'a> Headers<'a> {
    fn next_field(&mut self) -> Option<Option<&'a [u8]>> {
        let (length, rest) = self.rest.split_first_chunk()?;
        let length = Length(u32::from_ne_bytes(*length));
        self.rest = &rest[length.bytes()..];
        Some(length.slice(rest))
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        Some(Header { name: self.next_field()??, value: self.next_field()? })
    }
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
