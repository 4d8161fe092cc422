//! Finding the wanted rows among a page's values, which leave its NULLs out.

use arrow::array::NullBufferBuilder;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use bytemuck::Pod;

use crate::file::pages::Part;
use crate::format::varint::Cursor;
use crate::rows::{Rows, SPARSE};
use crate::{Error, Result, simd};

/// How a page's values are encoded.
pub(super) trait Codec {
    type Value: Pod;

    /// Appends all `count` values.
    fn read(bytes: &[u8], count: usize, out: &mut Vec<Self::Value>) -> Result<()>;

    /// A way to get one of the `count` values by its index, if the encoding has one.
    fn picker(_bytes: &[u8], _count: usize) -> Result<Option<impl Fn(usize) -> Self::Value>> {
        Ok(None::<fn(usize) -> Self::Value>)
    }
}

pub(super) fn row_count(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.rows.len()).sum()
}

/// A page's validity bitmap, if it has NULLs, and its values.
pub(super) fn split_page<'a>(part: &'a Part) -> Result<(Option<BooleanBuffer>, &'a [u8])> {
    let (rows, nulls, bytes) = (part.page.rows as usize, part.page.nulls as usize, part.verified()?);
    if nulls == 0 {
        return Ok((None, bytes));
    } else if nulls == rows {
        return Ok((Some(BooleanBuffer::new_unset(rows)), &[]));
    }
    let mut input = Cursor(bytes);
    let validity = BooleanBuffer::new(Buffer::from(input.take(rows.div_ceil(8))?), 0, rows);
    if simd::count(&validity) != rows - nulls {
        return Err(Error::corrupt("a page's NULLs do not add up"));
    }
    Ok((Some(validity), input.0))
}

/// Collects whether the wanted rows of one page after another are valid.
pub(super) struct Validity(NullBufferBuilder);

impl Validity {
    pub fn new(parts: &[Part]) -> Self {
        Self(NullBufferBuilder::new(row_count(parts)))
    }

    pub fn append(&mut self, part: &Part, page: Option<&BooleanBuffer>) {
        match (page, &part.rows) {
            (None, rows) => self.0.append_n_non_nulls(rows.len()),
            (Some(page), Rows::Range(rows)) => {
                self.0.append_buffer(&NullBuffer::new(
                    page.slice((rows.start - part.origin) as usize, rows.len()),
                ));
            }
            (Some(page), Rows::Mask { start, bits, .. }) => {
                let spanned = page.slice((start - part.origin) as usize, bits.len());
                self.0.append_buffer(&NullBuffer::new(simd::compress_bits(&spanned, bits)));
            }
            (Some(page), Rows::Picks(picks)) => {
                let (picks, origin) = (&picks[..], part.origin);
                let picked = BooleanBuffer::collect_bool(picks.len(), |index| {
                    page.value((picks[index] - origin) as usize)
                });
                self.0.append_buffer(&NullBuffer::new(picked));
            }
        }
    }

    pub fn finish(mut self) -> Option<NullBuffer> {
        self.0.finish().filter(|nulls| nulls.null_count() > 0)
    }
}

/// The index among the values of each of some ascending rows, or `None` for a NULL.
fn value_indices(
    validity: &BooleanBuffer,
    rows: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Option<usize>> {
    let chunks = validity.bit_chunks();
    let (mut words, mut word, mut end, mut before) =
        (chunks.iter().chain([chunks.remainder_bits()]), 0u64, 0, 0);
    rows.map(move |row| {
        while end <= row {
            before += word.count_ones() as usize;
            (word, end) = (words.next().unwrap_or(0), end + 64);
        }
        (word >> (row % 64) & 1 == 1).then(|| before + (word & ((1 << (row % 64)) - 1)).count_ones() as usize)
    })
}

/// Decodes the wanted rows, page by page. NULLs get `fill`.
pub(super) struct Gatherer<C: Codec> {
    fill: C::Value,
    dense: Vec<C::Value>,
    page: Vec<C::Value>,
    validity: Validity,
}

impl<C: Codec> Gatherer<C> {
    pub fn new(parts: &[Part], fill: C::Value) -> Self {
        Self { fill, dense: Vec::new(), page: Vec::new(), validity: Validity::new(parts) }
    }

    /// All the parts' rows.
    pub fn collect(parts: &[Part], fill: C::Value) -> Result<(Vec<C::Value>, Option<NullBuffer>)> {
        let (mut gatherer, mut out) =
            (Self::new(parts, fill), Vec::with_capacity(row_count(parts) + simd::SLACK));
        parts.iter().try_for_each(|part| gatherer.append(part, &mut out))?;
        Ok((out, gatherer.finish()))
    }

    pub fn finish(self) -> Option<NullBuffer> {
        self.validity.finish()
    }

    pub fn append(&mut self, part: &Part, out: &mut Vec<C::Value>) -> Result<()> {
        let (validity, bytes) = split_page(part)?;
        self.validity.append(part, validity.as_ref());
        let (rows, count) = (part.page.rows as usize, (part.page.rows - part.page.nulls) as usize);
        if count == 0 {
            out.extend(std::iter::repeat_n(self.fill, part.rows.len()));
            return Ok(());
        } else if part.rows.len() * SPARSE < rows
            && let Some(pick) = C::picker(bytes, count)?
        {
            let positions = part.rows.to_buffer();
            let wanted = positions.iter().map(|row| (row - part.origin) as usize);
            match &validity {
                None => out.extend(wanted.map(pick)),
                Some(validity) => {
                    out.extend(value_indices(validity, wanted).map(|index| index.map_or(self.fill, &pick)))
                }
            }
            return Ok(());
        }

        self.page.clear();
        let whole = part.rows.len() == rows;
        let target = if whole { &mut *out } else { &mut self.page };
        match &validity {
            None => C::read(bytes, count, target)?,
            Some(validity) => {
                self.dense.clear();
                C::read(bytes, count, &mut self.dense)?;
                simd::expand(&mut self.dense, validity, self.fill, target);
            }
        }
        match &part.rows {
            _ if whole => {}
            Rows::Range(rows) => {
                out.extend_from_slice(&self.page[(rows.start - part.origin) as usize..][..rows.len()])
            }
            Rows::Mask { start, bits, .. } => {
                simd::compress(bytemuck::cast_slice(&self.page[(start - part.origin) as usize..]), bits, out)
            }
            Rows::Picks(picks) => {
                let (page, origin) = (self.page.as_slice(), part.origin);
                out.extend(picks.iter().map(move |row| page[(row - origin) as usize]));
            }
        }
        Ok(())
    }
}
