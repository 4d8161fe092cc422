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

/// The running sums of batches with these widths, which `packed` starts with. `None` unless the
/// processor can do that quickly, which needs narrow values and some bytes after the last.
pub(super) fn running_sums(packed: &[u8], widths: [u8; 4]) -> Option<[u32; 4 * BATCH]> {
    #[cfg(target_arch = "x86_64")]
    if crate::simd::has_avx2() {
        // SAFETY: the processor has the feature.
        return unsafe { avx2::running_sums(packed, widths) };
    }
    let _ = (packed, widths);
    None
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::BATCH;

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

    /// Unpacks eight values from `source`, which must have 16 bytes at `width / 2` past it.
    #[target_feature(enable = "avx2")]
    unsafe fn group(source: *const u8, width: usize) -> __m256i {
        let (bytes, shifts) = LANES[width];
        // SAFETY: the caller vouches for both halves.
        let halves = unsafe { _mm256_loadu2_m128i(source.add(width / 2).cast(), source.cast()) };
        let values =
            _mm256_srlv_epi32(_mm256_shuffle_epi8(halves, bytemuck::cast(bytes)), bytemuck::cast(shifts));
        _mm256_and_si256(values, _mm256_set1_epi32((1 << width) - 1))
    }

    /// Appends as many groups of eight as can be loaded without reading past `packed`.
    #[target_feature(enable = "avx2")]
    pub fn unpack(packed: &[u8], width: u8, count: usize, out: &mut Vec<u32>) {
        let width = usize::from(width);
        let loadable = packed
            .len()
            .checked_sub(width / 2 + 16)
            .map_or(0, |room| room.checked_div(width).map_or(usize::MAX, |last| last + 1));
        let groups = loadable.min(count / 8);
        out.reserve(count);
        // SAFETY: `loadable` keeps each group's loads inside `packed`. It stores eight of the `count`
        // values that there is room for.
        unsafe {
            let target = out.as_mut_ptr().add(out.len());
            for index in 0..groups {
                _mm256_storeu_si256(
                    target.add(8 * index).cast(),
                    group(packed.as_ptr().add(index * width), width),
                );
            }
            out.set_len(out.len() + 8 * groups);
        }
    }

    /// No sum overflows, since 128 values have at most 25 bits each.
    #[target_feature(enable = "avx2")]
    pub fn running_sums(packed: &[u8], widths: [u8; 4]) -> Option<[u32; 4 * BATCH]> {
        let bytes = widths.iter().map(|&width| usize::from(width) * BATCH / 8).sum::<usize>();
        if widths.iter().any(|&width| width > WIDEST) || packed.len() < bytes + 16 {
            return None;
        }
        let (mut start, mut before) = (0, _mm256_setzero_si256());
        let mut sums = [before; 4 * BATCH / 8];
        for (index, slot) in sums.iter_mut().enumerate() {
            let width = usize::from(widths[index / (BATCH / 8)]);
            // SAFETY: the group's `width` bytes are among `bytes`, and 16 more follow those.
            let mut own = unsafe { group(packed.as_ptr().add(start), width) };
            own = _mm256_add_epi32(own, _mm256_slli_si256::<4>(own));
            own = _mm256_add_epi32(own, _mm256_slli_si256::<8>(own));
            let ends = _mm256_shuffle_epi32::<0xFF>(own);
            own = _mm256_add_epi32(own, _mm256_permute2x128_si256::<0x08>(ends, ends));
            *slot = _mm256_add_epi32(own, before);
            before = _mm256_add_epi32(before, _mm256_permutevar8x32_epi32(own, _mm256_set1_epi32(7)));
            start += width;
        }
        Some(bytemuck::cast(sums))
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
