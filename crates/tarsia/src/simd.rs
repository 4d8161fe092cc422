//! Moving values by a bitmap, with AVX2 where the processor has it.

use arrow::buffer::BooleanBuffer;
use arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use bytemuck::Pod;

/// Whole vectors are loaded and stored, so this many values past the last must be there to touch.
pub(crate) const SLACK: usize = 8;

#[cfg(target_arch = "x86_64")]
pub(crate) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt")
}

/// Runs `work` compiled for AVX2, if the processor has it. That holds only for what is inlined, so a
/// closure of more than a line or two needs `#[inline(always)]`.
#[inline(always)]
pub(crate) fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has the features.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// How many bits are set. Arrow's own count is compiled without the instruction for it.
pub(crate) fn count(bits: &BooleanBuffer) -> usize {
    let words = UnalignedBitChunk::new(bits.values(), bits.offset(), bits.len());
    let ones = |word: u64| word.count_ones() as usize;
    let ends: usize = [words.prefix(), words.suffix()].into_iter().flatten().map(ones).sum();
    ends + vectorized(|| words.chunks().iter().copied().map(ones).sum::<usize>())
}

/// Appends those of `values` whose bit is set. They are given as bytes, which need not be aligned.
pub(crate) fn compress<T: Pod>(values: &[u8], keep: &BooleanBuffer, out: &mut Vec<T>) {
    let (values, mut done) = (&values[..keep.len() * size_of::<T>()], 0);
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 4 | 8) && has_avx2() {
        // SAFETY: the processor has the features.
        done = unsafe { avx2::compress(values, keep, out) };
    }
    let value = |index: usize| &values[(done + index) * size_of::<T>()..][..size_of::<T>()];
    let rest = keep.slice(done, keep.len() - done);
    out.extend(rest.set_indices().map(|index| bytemuck::pod_read_unaligned::<T>(value(index))));
}

/// Appends a value for every bit: the next of `values` if it is set, and otherwise `fill`.
pub(crate) fn expand<T: Pod>(values: &mut Vec<T>, bits: &BooleanBuffer, fill: T, out: &mut Vec<T>) {
    values.extend([fill; SLACK]);
    let (mut used, mut done) = (0, 0);
    #[cfg(target_arch = "x86_64")]
    if matches!(size_of::<T>(), 4 | 8) && has_avx2() {
        // SAFETY: the processor has the features.
        (used, done) = unsafe { avx2::expand(values, bits, fill, out) };
    }
    out.extend(bits.slice(done, bits.len() - done).iter().map(|is_set| {
        let value = if is_set { values[used] } else { fill };
        used += usize::from(is_set);
        value
    }));
}

/// The bits of `bits` whose counterpart in `keep` is set.
pub(crate) fn compress_bits(bits: &BooleanBuffer, keep: &BooleanBuffer) -> BooleanBuffer {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has the features.
        return unsafe { avx2::compress_bits(bits, keep) };
    }
    keep.set_indices().map(|index| bits.value(index)).collect()
}

/// The inverse: each set bit of `places` is replaced by the next of `bits`.
pub(crate) fn expand_bits(bits: &BooleanBuffer, places: &BooleanBuffer) -> BooleanBuffer {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has the features.
        return unsafe { avx2::expand_bits(bits, places) };
    }
    let mut bits = bits.iter();
    places.iter().map(|is_place| is_place && bits.next() == Some(true)).collect()
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::*;

    /// For each byte: the indices of its set bits, and for each bit how many are set before it.
    static LANES: [([u8; 8], [u8; 8]); 256] = {
        let (mut table, mut cell) = ([([0; 8], [0; 8]); 256], 0);
        while cell < 256 * 8 {
            let (byte, bit) = (cell / 8, cell % 8);
            let before = (byte & ((1 << bit) - 1) as usize).count_ones() as usize;
            table[byte].1[bit] = before as u8;
            if byte >> bit & 1 == 1 {
                table[byte].0[before] = bit as u8;
            }
            cell += 1;
        }
        table
    };

    /// A byte for each vector of 64 values, with a bit for each 4-byte lane. A wide value has two lanes.
    #[target_feature(enable = "bmi2")]
    fn lane_bits<T>(word: u64) -> impl Iterator<Item = u8> {
        let doubled = |half: u64| _pdep_u64(half, 0x5555_5555_5555_5555) * 3;
        let bits = match size_of::<T>() {
            4 => u128::from(word),
            _ => u128::from(doubled(word)) | u128::from(doubled(word >> 32)) << 64,
        };
        bits.to_le_bytes().into_iter().take(2 * size_of::<T>())
    }

    #[target_feature(enable = "avx2")]
    fn permute(vector: __m256i, lanes: [u8; 8]) -> __m256i {
        _mm256_permutevar8x32_epi32(
            vector,
            _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(lanes))),
        )
    }

    /// Does the whole words of `keep`, and returns how many bits those are.
    #[target_feature(enable = "avx2,bmi2,popcnt")]
    pub fn compress<T: Pod>(values: &[u8], keep: &BooleanBuffer, out: &mut Vec<T>) -> usize {
        out.reserve(count(keep) + SLACK);
        let (start, mut lanes) = (out.spare_capacity_mut().as_mut_ptr().cast::<u32>(), 0);
        for (values, word) in values.chunks_exact(64 * size_of::<T>()).zip(keep.bit_chunks()) {
            for (vector, byte) in values.as_chunks::<32>().0.iter().zip(lane_bits::<T>(word)) {
                let kept = permute(bytemuck::cast(*vector), LANES[usize::from(byte)].0);
                // SAFETY: there is room for every kept value, and for a vector more.
                unsafe { _mm256_storeu_si256(start.add(lanes).cast(), kept) };
                lanes += byte.count_ones() as usize;
            }
        }
        // SAFETY: that many values were stored, and any bytes are a valid `T`.
        unsafe { out.set_len(out.len() + lanes * 4 / size_of::<T>()) };
        keep.len() / 64 * 64
    }

    /// Does the whole words of `bits`, and returns how many values and bits that took.
    #[target_feature(enable = "avx2,bmi2,popcnt")]
    pub fn expand<T: Pod>(values: &[T], bits: &BooleanBuffer, fill: T, out: &mut Vec<T>) -> (usize, usize) {
        let (values, done) = (&values[..count(bits) + SLACK], bits.len() / 64 * 64);
        out.reserve(bits.len());
        let fill: __m256i = bytemuck::pod_read_unaligned(&bytemuck::cast_slice(&[fill; 8])[..32]);
        let places = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
        let (mut target, mut lanes) = (out.spare_capacity_mut().as_mut_ptr().cast::<__m256i>(), 0);
        for word in bits.bit_chunks() {
            for byte in lane_bits::<T>(word) {
                let is_set =
                    _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(byte.into()), places), places);
                // SAFETY: `values` has one for each set bit and a vector more, and `out` has room for each bit.
                unsafe {
                    let next = _mm256_loadu_si256(values.as_ptr().cast::<u32>().add(lanes).cast());
                    let spread = permute(next, LANES[usize::from(byte)].1);
                    _mm256_storeu_si256(target, _mm256_blendv_epi8(fill, spread, is_set));
                    target = target.add(1);
                }
                lanes += byte.count_ones() as usize;
            }
        }
        // SAFETY: that many values were stored.
        unsafe { out.set_len(out.len() + done) };
        (lanes * 4 / size_of::<T>(), done)
    }

    #[target_feature(enable = "bmi2,popcnt")]
    pub fn compress_bits(bits: &BooleanBuffer, keep: &BooleanBuffer) -> BooleanBuffer {
        let (mut words, mut len) = (vec![0u64; keep.len() / 64 + 2], 0);
        for (bits, keep) in bits.bit_chunks().iter_padded().zip(keep.bit_chunks().iter_padded()) {
            let placed = u128::from(_pext_u64(bits, keep)) << (len % 64);
            words[len / 64] |= placed as u64;
            words[len / 64 + 1] = (placed >> 64) as u64;
            len += keep.count_ones() as usize;
        }
        BooleanBuffer::new(words.into(), 0, len)
    }

    #[target_feature(enable = "bmi2,popcnt")]
    pub fn expand_bits(bits: &BooleanBuffer, places: &BooleanBuffer) -> BooleanBuffer {
        let source: Vec<u64> = bits.bit_chunks().iter_padded().chain([0]).collect();
        let (mut words, mut used) = (Vec::with_capacity(places.len() / 64 + 1), 0);
        for places in places.bit_chunks().iter_padded() {
            let next =
                (u128::from(source[used / 64 + 1]) << 64 | u128::from(source[used / 64])) >> (used % 64);
            words.push(_pdep_u64(next as u64, places));
            used += places.count_ones() as usize;
        }
        BooleanBuffer::new(words.into(), 0, places.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<T: Pod + PartialEq + std::fmt::Debug>(value: impl Fn(usize) -> T) {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..300 {
            let (share, offset) = (rng.u8(..), rng.usize(..70));
            let bits = BooleanBuffer::collect_bool(offset + len, |_| rng.u8(..) <= share).slice(offset, len);
            let (values, fill): (Vec<_>, _) = ((1..=len).map(&value).collect(), value(999));
            let (mut kept, mut back) = (vec![], vec![fill]);
            compress(bytemuck::cast_slice(&values), &bits, &mut kept);
            assert_eq!(kept, bits.set_indices().map(|index| values[index]).collect::<Vec<T>>());
            expand(&mut kept, &bits, fill, &mut back);
            let expected = bits.iter().zip(&values).map(|(is_set, value)| if is_set { *value } else { fill });
            assert_eq!(back, [fill].into_iter().chain(expected).collect::<Vec<_>>());

            let other = BooleanBuffer::collect_bool(len, |_| rng.bool());
            assert_eq!(
                compress_bits(&other, &bits),
                bits.set_indices().map(|index| other.value(index)).collect()
            );
            assert_eq!(expand_bits(&compress_bits(&other, &bits), &bits), &other & &bits);
        }
    }

    #[test]
    fn values_of_every_width_move_as_they_would_one_by_one() {
        round_trip(|index| index as u8);
        round_trip(|index| index as u32 * 0x0001_0101);
        round_trip(|index| index as u64 * 0x0003_0000_0001);
    }
}
