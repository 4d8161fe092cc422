//! Comparing a column of text with one value, which is the commonest filter.

use arrow::array::{Array, BooleanArray, StringArray};
use arrow::buffer::BooleanBuffer;

/// As Arrow's `eq`, which branches on each length and then calls `memcmp`, but several times faster.
pub fn equals(text: &StringArray, wanted: &str) -> BooleanArray {
    const WORD: usize = size_of::<u128>();
    let (offsets, data, wanted) = (text.value_offsets(), text.value_data(), wanted.as_bytes());
    let word = |byte: &dyn Fn(u8) -> u8| {
        u128::from_le_bytes(std::array::from_fn(|at| wanted.get(at).copied().map_or(0, byte)))
    };
    let (head, mask) = (word(&|byte| byte), word(&|_| u8::MAX));
    let same = BooleanBuffer::collect_bool(text.len(), |row| {
        let (start, end) = (offsets[row] as usize, offsets[row + 1] as usize);
        let Some(&first) = data[start..].first_chunk::<WORD>() else { return data[start..end] == *wanted };
        let is_alike = (end - start == wanted.len()) & (u128::from_le_bytes(first) & mask == head);
        if wanted.len() <= WORD { is_alike } else { is_alike && data[start..end] == *wanted }
    });
    BooleanArray::new(same, text.nulls().cloned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_arrow_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let words: Vec<_> =
            (0..20).flat_map(|len| ["", "\0", "é"].map(|last| "a".repeat(len) + last)).collect();
        let text: StringArray = (0..500).map(|_| rng.choice(&words).filter(|_| rng.u8(..) > 20)).collect();
        for text in [text.slice(3, 400), text, StringArray::from(vec!["a", ""])] {
            for wanted in &words {
                let expected = arrow::compute::kernels::cmp::eq(&text, &StringArray::new_scalar(wanted));
                assert_eq!(equals(&text, wanted), expected.unwrap(), "{wanted:?}");
            }
        }
    }
}
