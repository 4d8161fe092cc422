//! Unpacking bit-packed integers, with AVX2 where the processor has it.

use bitpacking::{BitPacker, BitPacker1x};

/// Values that are packed together: a miniblock of deltas, or four groups of a run.
pub(super) const BATCH: usize = 32;

/// The value with an index. Bits past the end of `packed` are zeros.
pub(super) fn unpack_one(packed: &[u8], width: u8, index: usize) -> u32 {
    let bit = index * usize::from(width);
    let rest = packed.get(bit / 8..).unwrap_or_default();
    let word = rest
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
    (u64::from_le_bytes(word) >> (bit % 8) & ((1 << width) - 1)) as u32
}

/// Appends `count` values of up to 32 bits each. Bits past the end of `packed` are zeros.
pub(super) fn unpack(packed: &[u8], width: u8, count: usize, out: &mut Vec<u32>) {
    let (start, batch_bytes) = (out.len(), usize::from(width) * BATCH / 8);
    #[cfg(target_arch = "x86_64")]
    if width <= avx2::WIDEST && crate::simd::has_avx2() {
        // SAFETY: the processor has the feature.
        unsafe { avx2::unpack(packed, width, count, out) };
    }
    let mut batch = [0; BATCH];
    while let (done, left @ 1..) = (out.len() - start, start + count - out.len()) {
        match packed
            .get(done * usize::from(width) / 8..)
            .filter(|rest| rest.len() >= batch_bytes && left >= BATCH)
        {
            Some(rest) => {
                BitPacker1x::new().decompress(rest, &mut batch, width);
                out.extend_from_slice(&batch);
            }
            None => out.extend((done..count).map(|index| unpack_one(packed, width, index))),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    /// A wider value can straddle five bytes.
    pub const WIDEST: u8 = 25;

    /// For each width, which bytes of its half each of eight lanes takes, and how far it shifts.
    static LANES: [([u8; 32], [u32; 8]); WIDEST as usize + 1] = {
        let (mut table, mut cell) = ([([0; 32], [0; 8]); WIDEST as usize + 1], 0);
        while cell < table.len() * 32 {
            let (width, lane, byte) = (cell / 32, cell % 32 / 4, cell % 4);
            let half_start = if lane < 4 { 0 } else { width / 2 };
            table[width].0[cell % 32] = (lane * width / 8 - half_start + byte) as u8;
            table[width].1[lane] = (lane * width % 8) as u32;
            cell += 1;
        }
        table
    };

    /// Appends as many groups of eight as can be loaded without reading past `packed`.
    #[target_feature(enable = "avx2")]
    pub fn unpack(packed: &[u8], width: u8, count: usize, out: &mut Vec<u32>) {
        let (width, (bytes, shifts)) = (usize::from(width), &LANES[usize::from(width)]);
        let loadable = packed
            .len()
            .checked_sub(width / 2 + 16)
            .map_or(0, |room| room.checked_div(width).map_or(usize::MAX, |last| last + 1));
        let groups = loadable.min(count / 8);
        let (bytes, shifts): (__m256i, __m256i) = (bytemuck::cast(*bytes), bytemuck::cast(*shifts));
        let mask = _mm256_set1_epi32((1 << width) - 1);
        out.reserve(count);
        // SAFETY: a group loads 16 bytes at its start and 16 at `width / 2` past it, which `loadable`
        // keeps inside `packed`. It stores eight of the `count` values that there is room for.
        unsafe {
            let target = out.as_mut_ptr().add(out.len());
            for group in 0..groups {
                let source = packed.as_ptr().add(group * width);
                let halves = _mm256_loadu2_m128i(source.add(width / 2).cast(), source.cast());
                let values = _mm256_srlv_epi32(_mm256_shuffle_epi8(halves, bytes), shifts);
                _mm256_storeu_si256(target.add(8 * group).cast(), _mm256_and_si256(values, mask));
            }
            out.set_len(out.len() + 8 * groups);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_width_and_length_unpacks_as_single_values_do() {
        let packed: Vec<_> = std::iter::repeat_with({
            let mut rng = fastrand::Rng::with_seed(1);
            move || rng.u8(..)
        })
        .take(400)
        .collect();
        for (width, count) in (0..=32).flat_map(|width| (0..100usize).map(move |count| (width, count))) {
            for packed in [&packed[..], &packed[..(count * usize::from(width)).div_ceil(8)]] {
                let mut values = vec![7];
                unpack(packed, width, count, &mut values);
                let singly: Vec<_> =
                    [7].into_iter().chain((0..count).map(|index| unpack_one(packed, width, index))).collect();
                assert_eq!(values, singly, "width {width}");
            }
        }
    }
}
