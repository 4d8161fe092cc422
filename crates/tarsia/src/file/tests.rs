//! Random columns go through the writer, and come back the same from our reader, for any selection,
//! and from the `parquet` crate's own.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Float32Type, Int32Type, Int64Type, TimeUnit};
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::map::Encoding;
use super::{FileWriter, Files, Kind, Staging};
use crate::rows::Rows;
use crate::{Database, Options, arrays};

/// Integers in one of the shapes that lead to different encodings.
fn integers(rng: &mut Rng, len: usize) -> Vec<i64> {
    let (shape, few): (_, Vec<_>) = (rng.u8(..6), (0..rng.usize(1..300)).map(|_| rng.i64(..)).collect());
    let (start, bits) = (rng.i64(..), rng.u32(1..40));
    let value = |row: usize| match shape {
        0 => rng.i64(..),
        1 => few[rng.usize(..few.len())],
        2 => start.wrapping_add(row as i64 * 3),
        3 => rng.i64(0..1 << bits),
        4 => few[row / 9000 % few.len()],
        _ if rng.u16(..) == 0 => i64::MIN,
        _ => rng.i64(0..50),
    };
    (0..len).map(value).collect()
}

fn nulls(rng: &mut Rng, len: usize) -> Option<NullBuffer> {
    let shape = rng.u8(..7);
    let valid = |row: usize| match shape {
        0 => rng.u8(..10) > 0,
        1 => rng.u8(..10) == 0,
        2 => row / 9000 % 2 == 1,
        _ => false,
    };
    (shape < 4).then(|| (0..len).map(valid).collect())
}

fn column(rng: &mut Rng, kind: usize, len: usize) -> ArrayRef {
    let (numbers, nulls) = (integers(rng, len), nulls(rng, len));
    macro_rules! primitive {
        ($array:ty, $convert:expr) => {
            <$array>::new(numbers.iter().copied().map($convert).collect(), nulls)
        };
    }
    let texts =
        |text: &dyn Fn(i64) -> String| StringArray::from_iter_values(numbers.iter().copied().map(text));
    let with_nulls =
        |array: &dyn Array| make_array(array.to_data().into_builder().nulls(nulls.clone()).build().unwrap());
    let vectors = |size: usize, nullable: bool| {
        let items = Float32Array::from_iter_values((0..len * size).map(|item| item as f32));
        let item = Arc::new(Field::new("item", DataType::Float32, nullable));
        with_nulls(&FixedSizeListArray::new(item, size as i32, Arc::new(items), None))
    };
    match kind {
        0 => Arc::new(primitive!(Int64Array, |n| n)),
        1 => Arc::new(primitive!(Int32Array, |n| n as i32)),
        2 => Arc::new(primitive!(Int8Array, |n| n as i8)),
        3 => Arc::new(primitive!(UInt16Array, |n| n as u16)),
        4 => Arc::new(primitive!(UInt32Array, |n| n as u32)),
        5 => Arc::new(primitive!(UInt64Array, |n| n as u64)),
        6 => Arc::new(primitive!(Float64Array, |n| f64::from_bits(n as u64))),
        7 => Arc::new(primitive!(Float32Array, |n| n as f32)),
        8 => Arc::new(
            primitive!(Decimal128Array, |n| (n % 1_000_000_000).into())
                .with_data_type(DataType::Decimal128(9, 2)),
        ),
        9 => Arc::new(
            primitive!(Decimal128Array, |n| (n / 10).into()).with_data_type(DataType::Decimal128(18, 0)),
        ),
        10 => Arc::new(primitive!(Decimal128Array, i128::from).with_data_type(DataType::Decimal128(30, 4))),
        11 => Arc::new(
            primitive!(TimestampMicrosecondArray, |n| n >> 8)
                .with_data_type(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        ),
        12 => Arc::new(BooleanArray::new(numbers.iter().map(|n| n & 1 == 1).collect(), nulls)),
        13 => with_nulls(&texts(&|n| format!("{:x}", n >> 8))),
        14 => with_nulls(&texts(&|n| format!("{n} größe {}", "and so on ".repeat(n as usize % 8)))),
        15 => with_nulls(&BinaryArray::from_iter_values(
            numbers.iter().map(|n| n.to_le_bytes()[..*n as usize % 9].to_vec()),
        )),
        16 => vectors(rng.usize(1..6), true),
        17 => vectors(33, rng.bool()),
        18 => {
            let longest = rng.choice([1, 4, 300]).unwrap();
            let lists = numbers
                .iter()
                .map(|&n| Some((0..n.rem_euclid(longest)).map(move |item| Some(n as f32 + item as f32))));
            with_nulls(&ListArray::from_iter_primitive::<Float32Type, _, _>(lists))
        }
        19 => {
            let lists = numbers.iter().map(|&n| Some((0..n & 7).map(move |item| Some(n ^ item))));
            with_nulls(&LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists))
        }
        _ => {
            let lists =
                numbers.iter().map(|&n| Some((0..n & 3).map(move |item| (item != 1).then_some(n as i32))));
            with_nulls(&ListArray::from_iter_primitive::<Int32Type, _, _>(lists))
        }
    }
}

fn selection(rng: &mut Rng, len: u32) -> Rows {
    let start = rng.u32(..len);
    match rng.u8(..4) {
        3 => {
            let (share, hole) = (rng.u8(1..), rng.u32(..len));
            Rows::Range(start..len).filter(
                &(start..len).map(|row| rng.u8(..) >= share && !(hole..hole + 9000).contains(&row)).collect(),
            )
        }
        0 => Rows::Range(start..rng.u32(start..=len)),
        1 => Rows::from_sorted((0..len).filter(|_| rng.u16(..4000) == 0).collect::<Vec<_>>()),
        _ => Rows::from_sorted((start..len).filter(|_| rng.u8(..5) == 0).collect::<Vec<_>>()),
    }
}

#[tokio::test]
async fn columns_read_back_the_same_from_both_decoders() {
    let mut encodings = Vec::new();
    for seed in 0..189 {
        let rng = &mut Rng::with_seed(seed);
        let len = [rng.usize(1..40), rng.usize(100..3000), rng.usize(9000..30_000)][seed as usize / 21 % 3];
        let values = column(rng, seed as usize % 21, len + 3).slice(3, len);
        let options = Options { group_rows: [20_000, 1 << 16][rng.usize(..2)], ..Options::default() };
        let store = Database::in_memory().with_options(options).table_unchecked("t").unwrap().store;
        let (staging, fields) =
            (Staging::new(store.clone(), 0), vec![Field::new("v", values.data_type().clone(), true)]);
        let mut writer = FileWriter::create(&staging, Kind::Base, fields).await.unwrap();
        let cut = rng.usize(..len);
        writer.write(&[values.slice(0, cut)]).await.unwrap();
        writer.write(&[values.slice(cut, len - cut)]).await.unwrap();
        let file = writer.finish().await.unwrap().file;
        encodings.push(super::chunk::EncodedChunk::new(&values).unwrap().map.encoding);

        let bytes = store.storage.get(&store.locate(&file.path)).await.unwrap().unwrap();
        let stock = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap().build().unwrap();
        let stock: Vec<_> = stock.map(|batch| batch.unwrap().column(0).clone()).collect();
        assert!(*arrays::concat(&stock).unwrap() == *values, "seed {seed}: the stock decoder differs");

        let column = Files::new(&store).column(&file, 0, len as u64).await.unwrap();
        for rows in [Rows::Range(0..len as u32)].into_iter().chain((0..6).map(|_| selection(rng, len as u32)))
        {
            let read = column.read(&rows).await.unwrap();
            read.to_data().validate_full().unwrap();
            assert!(*read == *rows.take_from(&values).unwrap(), "seed {seed}: our decoder differs");
        }
    }
    use Encoding::*;
    for encoding in [Stock, Plain, Dictionary, Delta, Lengths, LengthsLz4, Lists] {
        assert!(encodings.contains(&encoding), "no seed chose {encoding:?}");
    }
}
