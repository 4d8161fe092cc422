//! Parquet's page headers, which the `parquet` crate parses but does not show.

use crate::format::varint::Cursor;
use crate::{Error, Result};

/// Deeper than any header that Parquet defines.
const MAX_DEPTH: u8 = 8;

// Types of Thrift's compact protocol.
const I32: u8 = 5;
const STRUCT: u8 = 12;

/// What it takes to place a page.
#[derive(Default)]
pub(super) struct Header {
    pub is_dictionary: bool,
    /// Of the header and the page together.
    pub len: usize,
    /// Zero unless it is a data page.
    pub levels: u32,
}

impl Header {
    /// The header at the start of `bytes`, which must hold its whole page.
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let (input, mut header, mut body) = (&mut Cursor(bytes), Self::default(), 0);
        read_struct(input, &mut |input, id, kind| match (id, kind) {
            (1, I32) => count(input).map(|page_type| header.is_dictionary = page_type == 2),
            (3, I32) => count(input).map(|len| body = len),
            // The two versions of a data page's header.
            (5 | 8, STRUCT) => read_struct(input, &mut |input, id, kind| match (id, kind) {
                (1, I32) => count(input).map(|levels| header.levels = levels),
                _ => skip(input, kind, 0),
            }),
            _ => skip(input, kind, 0),
        })?;
        input.take(body as usize)?;
        Ok(Self { len: bytes.len() - input.0.len(), ..header })
    }
}

fn malformed() -> Error {
    Error::corrupt("a page header is malformed")
}

fn count(input: &mut Cursor) -> Result<u32> {
    u32::try_from(input.signed()?).map_err(|_| malformed())
}

/// Has `field` consume the value of each field, given its id and type.
fn read_struct(input: &mut Cursor, field: &mut dyn FnMut(&mut Cursor, i64, u8) -> Result<()>) -> Result<()> {
    let mut id = 0i64;
    loop {
        let byte = input.byte()?;
        if byte == 0 {
            return Ok(());
        }
        id = if byte >> 4 == 0 { input.signed()? } else { id.saturating_add((byte >> 4).into()) };
        field(input, id, byte & 15)?;
    }
}

fn skip(input: &mut Cursor, kind: u8, depth: u8) -> Result<()> {
    match kind {
        _ if depth > MAX_DEPTH => Err(malformed()),
        // A boolean's value is in its type.
        1 | 2 => Ok(()),
        3 => input.byte().map(drop),
        4..=6 => input.varint().map(drop),
        7 => input.take(8).map(drop),
        8 => input.bytes().map(drop),
        9 | 10 => {
            let byte = input.byte()?;
            let len = if byte >> 4 == 15 { input.varint()? } else { (byte >> 4).into() };
            // Except in a list, where it takes a byte.
            (0..len).try_for_each(|_| skip(input, (byte & 15).max(3), depth + 1))
        }
        STRUCT => read_struct(input, &mut |input, _, kind| skip(input, kind, depth + 1)),
        _ => Err(malformed()),
    }
}
