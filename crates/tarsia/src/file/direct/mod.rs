//! The direct path between Arrow buffers and Parquet pages, for flat columns, vectors and lists of numbers.
//!
//! It writes a narrow subset of Parquet, chosen for the speed of decoding it:
//! - Levels are one run. With NULLs it is bit-packed, and so is Arrow's validity bitmap as it is.
//! - A plain column without NULLs is one page whose values are aligned in the file, so a scan
//!   hands out the mapped bytes without copying them.
//! - Text that is not compressed is one page too, so its bytes are shared in the same way.
//! - Dictionary indices are one run per page, and deltas have at most 32 bits.
//!
//! The decoder reads only that subset, and takes from the page map what page headers would say.

mod bits;
mod decode;
mod decode_bytes;
mod dictionary;
mod encode;
mod encode_bytes;
mod gather;
mod layout;
mod lists;
mod page;
mod text_dictionary;
mod unpack;

pub(super) use decode::decode;
pub(super) use encode::encode;
pub(super) use layout::addressing;
pub(crate) use text_dictionary::pack_text;

/// Rows in a page that has to be decoded from its start.
pub(super) const PAGE_ROWS: usize = 8192;
/// Of column chunks in a file, and of plain values in a chunk.
pub(super) const ALIGNMENT: u64 = 8;

#[cfg(target_endian = "big")]
compile_error!("pages and Arrow buffers share their bytes, which needs a little-endian machine");
