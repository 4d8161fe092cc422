//! Counting the rows in a page of a repeated leaf, from its repetition levels.
//!
//! A row may run on from one page into the next, and only the levels show whether it does.

use parquet::basic::Encoding;
use parquet::column::page::Page;

use crate::Result;
use crate::format::varint::Cursor;

/// The rows in a page. `None` unless it is known to start with one.
pub(super) fn rows_in(page: &Page, max_level: i16) -> Result<Option<u32>> {
    let mut input = Cursor(page.buffer());
    let len = match page {
        Page::DataPage { rep_level_encoding: Encoding::RLE, .. } => u32::from_le_bytes(input.array()?),
        Page::DataPageV2 { rep_levels_byte_len, .. } => *rep_levels_byte_len,
        _ => return Ok(None),
    };
    let (mut input, width) = (Cursor(input.take(len as usize)?), (16 - max_level.leading_zeros()) as usize);
    let (mut left, mut rows) = (page.num_values() as usize, 0);
    while left > 0 {
        let run = input.varint32()? as usize;
        let (levels, zeros, starts_row) = if run & 1 == 0 {
            let (levels, is_zero) =
                (left.min(run >> 1), input.take(width.div_ceil(8))?.iter().all(|&byte| byte == 0));
            (levels, if is_zero { levels } else { 0 }, is_zero)
        } else {
            let levels = left.min((run >> 1).saturating_mul(8));
            let packed = input.take((levels * width).div_ceil(8))?;
            let is_zero = |&level: &usize| {
                (level * width..(level + 1) * width).all(|bit| (packed[bit / 8] >> (bit % 8)) & 1 == 0)
            };
            (levels, (0..levels).filter(is_zero).count(), levels > 0 && is_zero(&0))
        };
        if rows == 0 && !starts_row {
            return Ok(None);
        }
        (left, rows) = (left - levels, rows + zeros);
    }
    Ok(Some(rows as u32))
}
