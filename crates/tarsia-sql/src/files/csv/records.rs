//! Finding cells, without copying them.
//!
//! The CSV crates do not say whether a cell was quoted, which is all that tells NULL from the empty
//! string, and cannot find the end of a record without parsing every cell before it.

use std::borrow::Cow;

use memchr::{memchr, memrchr2};

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: u8,
}

/// Where a cell's text is in a chunk, without its quotes.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub start: u32,
    pub end: u32,
    pub quoted: bool,
    /// Whether it has doubled quotes.
    escaped: bool,
}

impl Cell {
    pub fn absent(at: usize) -> Self {
        Self { start: at as u32, end: at as u32, quoted: false, escaped: false }
    }

    #[inline]
    pub fn raw(self, text: &str) -> &str {
        &text[self.start as usize..self.end as usize]
    }

    #[inline]
    pub fn text(self, text: &str, dialect: Dialect) -> Cow<'_, str> {
        if !self.escaped {
            return self.raw(text).into();
        }
        let quote = char::from(dialect.quote).to_string();
        self.raw(text).replace(&quote.repeat(2), &quote).into()
    }

    pub fn is_blank(self, text: &str) -> bool {
        self.raw(text).trim_ascii().is_empty()
    }
}

/// What a quote at the start of a cell turns out to be.
enum Opening {
    /// With the place of the delimiter or line end that follows.
    Quoted(Cell, usize),
    /// Text follows the closing quote, so the quotes are part of the cell.
    Literal,
    Unclosed,
}

impl Dialect {
    #[inline]
    fn ends_cell(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    #[inline]
    fn after_spaces(self, text: &[u8], mut at: usize) -> usize {
        while text.get(at) == Some(&b' ') && self.delimiter != b' ' {
            at += 1;
        }
        at
    }

    fn opening(self, text: &[u8], quote: usize) -> Opening {
        let (mut at, mut escaped) = (quote + 1, false);
        while let Some(found) = memchr(self.quote, &text[at..]) {
            let end = at + found;
            if text.get(end + 1) == Some(&self.quote) {
                (at, escaped) = (end + 2, true);
                continue;
            }
            let next = self.after_spaces(text, end + 1);
            if text.get(next).is_some_and(|&byte| !self.ends_cell(byte)) {
                return Opening::Literal;
            }
            return Opening::Quoted(
                Cell { start: quote as u32 + 1, end: end as u32, quoted: true, escaped },
                next,
            );
        }
        Opening::Unclosed
    }

    /// Puts the cells of the record at `at` in `cells`, and says where the next one starts.
    /// The error is the place of a quote that is never closed.
    #[inline]
    pub fn record(self, text: &[u8], mut at: usize, cells: &mut Vec<Cell>) -> Result<usize, usize> {
        cells.clear();
        loop {
            let first = self.after_spaces(text, at);
            let opening = if text.get(first) == Some(&self.quote) {
                self.opening(text, first)
            } else {
                Opening::Literal
            };
            let (cell, end) = match opening {
                Opening::Quoted(cell, end) => (cell, end),
                Opening::Unclosed => return Err(first),
                Opening::Literal => {
                    let end = self.cell_end(text, first);
                    (Cell { end: end as u32, ..Cell::absent(at) }, end)
                }
            };
            cells.push(cell);
            match text.get(end) {
                Some(&byte) if byte == self.delimiter => at = end + 1,
                _ => return Ok(after_line_end(text, end)),
            }
        }
    }

    /// Looks at eight bytes at once. Most cells end within them, too soon for `memchr` to pay.
    #[inline]
    fn cell_end(self, text: &[u8], mut at: usize) -> usize {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        while let Some(&word) = text[at..].first_chunk::<8>() {
            // The lowest high bit that is set marks the first byte that matches.
            let matches = |byte: u8| {
                let differences = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
                differences.wrapping_sub(ONES) & !differences & (ONES << 7)
            };
            match matches(self.delimiter) | matches(b'\n') | matches(b'\r') {
                0 => at += 8,
                found => return at + found.trailing_zeros() as usize / 8,
            }
        }
        text[at..].iter().position(|&byte| self.ends_cell(byte)).map_or(text.len(), |found| at + found)
    }

    /// Where the last whole record ends, or 0. It looks only at quotes and line ends.
    pub fn last_record_end(self, text: &[u8]) -> usize {
        // The last byte may be half of a line end, or of a doubled quote.
        let known = &text[..text.len().saturating_sub(1)];
        let (mut at, mut end) = (0, 0);
        loop {
            let quote = memchr(self.quote, &known[at..]).map(|found| at + found);
            if let Some(found) = memrchr2(b'\n', b'\r', &known[at..quote.unwrap_or(known.len())]) {
                end = after_line_end(text, at + found);
            }
            let Some(quote) = quote else { return end };
            let before = known[..quote].iter().rfind(|&&byte| byte != b' ' || self.delimiter == b' ');
            let starts_cell = before.is_none_or(|&byte| self.ends_cell(byte));
            at = match if starts_cell { self.opening(known, quote) } else { Opening::Literal } {
                Opening::Quoted(_, next) => next,
                Opening::Literal => quote + 1,
                Opening::Unclosed => return end,
            };
        }
    }
}

#[inline]
pub(super) fn after_line_end(text: &[u8], at: usize) -> usize {
    text.len().min(at + if text[at..].starts_with(b"\r\n") { 2 } else { 1 })
}
