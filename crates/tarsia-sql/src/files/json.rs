//! JSON: an object for each row, one after another or in an array.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use tarsia::{Error, Result};

use super::chunks::{CHUNK_BYTES, Chunk, Chunks};
use super::csv::{Kind, Order};
use super::input::Input;
use super::{Batches, FileOptions, parallel};

pub(super) struct Files {
    inputs: Vec<Input>,
    options: FileOptions,
    schema: SchemaRef,
}

impl Files {
    pub async fn open(inputs: Vec<Input>, options: FileOptions) -> Result<Arc<Self>> {
        let files = Arc::new(Self { inputs, options, schema: Arc::new(Schema::empty()) });
        let shapes = files.clone().each_chunk(|_, chunk| shape_of(chunk));
        let merge =
            |mut all: Shape, shape| async move { all.merge(shape).map(|()| all).map_err(Error::invalid) };
        let shape = shapes.try_fold(Shape::Null, merge).await?;
        let DataType::Struct(fields) = shape.data_type() else {
            return Err(files.inputs[0].blame(Error::invalid("the file has no object with a key")));
        };
        let typed = |field: &Arc<Field>| match files.options.type_of(field.name()) {
            Some(wanted) => Field::new(field.name(), decoded_as(field.data_type(), &wanted), true),
            None => field.as_ref().clone(),
        };
        let schema = Arc::new(Schema::new(fields.iter().map(typed).collect::<Fields>()));
        Ok(Arc::new(Self { inputs: files.inputs.clone(), options: files.options.clone(), schema }))
    }

    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn stream(self: Arc<Self>) -> Batches {
        self.each_chunk(|files, chunk| {
            let builder =
                arrow::json::ReaderBuilder::new(files.schema()).with_batch_size(chunk.bytes.len() / 2 + 1);
            let builder = builder.with_coerce_primitive(true).with_strict_mode(true).with_flatten(true);
            let mut decoder = builder.build_decoder()?;
            let decoded = decoder.decode(&chunk.bytes).and_then(|_| decoder.flush());
            let lines = || format!("lines {} to {}", chunk.line_at(0), chunk.line_at(chunk.bytes.len() - 1));
            let batch = decoded.map_err(|error| Error::from(error).context(lines()))?;
            Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(files.schema())))
        })
    }

    fn each_chunk<T: Send + 'static>(
        self: Arc<Self>,
        work: fn(&Self, &Chunk) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        self.options.progress.start(&self.inputs);
        let (files, count) = (self.clone(), self.inputs.len());
        let open = move |index: usize| {
            let input = files.inputs[index].clone();
            let text = input.text(&files.options).map_err(|error| input.blame(error))?;
            let chunks = Chunks::new(text, 1, CHUNK_BYTES, last_object_end);
            Ok(chunks.map(move |chunk| Ok((index, chunk.map_err(|error| input.blame(error))?))))
        };
        let chunks = parallel::produce(move || Ok(parallel::chained(0..count, open)));
        parallel::map(chunks, move |(index, chunk)| {
            work(&self, &chunk).map_err(|error| self.inputs[index].blame(error))
        })
    }
}

/// Only between two rows does a line that ends in `}` come before one that starts with `{`.
fn last_object_end(text: &[u8]) -> usize {
    let is_between = |&at: &usize| {
        text[..at].trim_ascii_end().ends_with(b"}") && text[at..].trim_ascii_start().starts_with(b"{")
    };
    memchr::memrchr_iter(b'\n', text).find(is_between).map_or(0, |at| at + 1)
}

/// The decoder would cut a fraction off to make an integer. Left a double, the write refuses it.
fn decoded_as(found: &DataType, wanted: &DataType) -> DataType {
    let within = |found: &DataType, field: &Arc<Field>| {
        Arc::new(field.as_ref().clone().with_data_type(decoded_as(found, field.data_type())))
    };
    match (found, wanted) {
        (DataType::Float64, _) if wanted.is_integer() => DataType::Float64,
        (
            DataType::List(found),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
        ) => DataType::List(within(found.data_type(), item)),
        (DataType::Struct(found), DataType::Struct(fields)) => {
            let field = |field| match found.find(Field::name(Arc::as_ref(field))) {
                Some((_, found)) => within(found.data_type(), field),
                None => Arc::clone(field),
            };
            DataType::Struct(fields.iter().map(field).collect())
        }
        _ => wanted.clone(),
    }
}

fn shape_of(chunk: &Chunk) -> Result<Shape> {
    let (text, mut shape) = (chunk.text()?, Shape::Null);
    let mut rows = serde_json::Deserializer::from_str(text);
    while rows.end().is_err() {
        de::Deserializer::deserialize_any(&mut rows, Rows(&mut shape)).map_err(|error| {
            let message = error.to_string();
            let reason = message.rsplit_once(" at line ").map_or(message.as_str(), |(reason, _)| reason);
            Error::invalid(format!(
                "line {}, column {}: {}{reason}",
                chunk.line_at(0) + error.line().max(1) - 1,
                error.column(),
                if error.is_data() { "" } else { "this is not JSON: " }
            ))
        })?;
    }
    Ok(shape)
}

/// The narrowest type that holds some values.
#[derive(Default)]
enum Shape {
    #[default]
    Null,
    Flat(Flat),
    List(Box<Shape>),
    /// With each key's place.
    Object(Vec<(String, Shape)>, HashMap<String, usize>),
}

#[derive(Clone, Copy, PartialEq)]
enum Flat {
    Boolean,
    Integer,
    Float,
    /// A string such as "NaN", which is how JSON spells a float that is not finite.
    NotFinite,
    Time(Kind),
    Text,
}

const MIXED: &str = "lists, objects and plain values cannot share a column";

impl Shape {
    fn merge(&mut self, other: Self) -> Result<(), String> {
        match (&mut *self, other) {
            (_, Self::Null) => {}
            (Self::Null, other) => *self = other,
            (Self::Flat(ours), Self::Flat(theirs)) if *ours == theirs => {}
            (Self::Flat(ours), Self::Flat(theirs)) => {
                let is_number = |flat| matches!(flat, Flat::Integer | Flat::Float | Flat::NotFinite);
                *ours = if is_number(*ours) && is_number(theirs) { Flat::Float } else { Flat::Text };
            }
            (Self::List(ours), Self::List(theirs)) => ours.merge(*theirs)?,
            (Self::Object(ours, places), Self::Object(theirs, _)) => {
                for (key, shape) in theirs {
                    let place = place_of(ours, places, &key);
                    ours[place].1.merge(shape).map_err(|reason| format!("key {key:?}: {reason}"))?;
                }
            }
            _ => return Err(MIXED.into()),
        }
        Ok(())
    }

    fn add<E: de::Error>(&mut self, flat: Flat) -> Result<(), E> {
        self.merge(Self::Flat(flat)).map_err(E::custom)
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Null | Self::Flat(Flat::Text | Flat::NotFinite) => DataType::Utf8,
            Self::Flat(Flat::Boolean) => DataType::Boolean,
            Self::Flat(Flat::Integer) => DataType::Int64,
            Self::Flat(Flat::Float) => DataType::Float64,
            Self::Flat(Flat::Time(kind)) => kind.data_type(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            // A table cannot hold a struct without fields.
            Self::Object(fields, _) if fields.is_empty() => {
                let part = |name, nullable| Field::new(name, DataType::Utf8, nullable);
                Field::new_map("", "entries", part("key", false), part("value", true), false, true)
                    .data_type()
                    .clone()
            }
            Self::Object(fields, _) => DataType::Struct(
                fields.iter().map(|(key, shape)| Field::new(key, shape.data_type(), true)).collect(),
            ),
        }
    }
}

fn place_of(fields: &mut Vec<(String, Shape)>, places: &mut HashMap<String, usize>, key: &str) -> usize {
    places.get(key).copied().unwrap_or_else(|| {
        places.insert(key.into(), fields.len());
        fields.push((key.into(), Shape::Null));
        fields.len() - 1
    })
}

/// A row, or an array of them.
struct Rows<'a>(&'a mut Shape);

impl<'de> DeserializeSeed<'de> for Rows<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object for each row")
    }

    fn visit_map<A: MapAccess<'de>>(self, row: A) -> Result<(), A::Error> {
        self.0.visit_map(row)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        while rows.next_element_seed(Rows(self.0))?.is_some() {}
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Shape {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Shape {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.add(Flat::Boolean)
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.add(Flat::Integer)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.add(if i64::try_from(value).is_ok() { Flat::Integer } else { Flat::Text })
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.add(Flat::Float)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let kinds = match text.as_bytes() {
            _ if matches!(self, Shape::Flat(Flat::Text)) => return Ok(()),
            b"NaN" | b"Infinity" | b"-Infinity" => return self.add(Flat::NotFinite),
            // The spellings that the decoder reads.
            [_, _, _, _, b'-', _, _, b'-', _, _] => [Kind::Date(Order::Plain)].as_slice(),
            [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', ..]
                if !text.ends_with(['M', 'm']) =>
            {
                &[Kind::Timestamp(Order::Plain), Kind::Instant]
            }
            _ => &[],
        };
        self.add(kinds.iter().find(|kind| kind.accepts(text)).map_or(Flat::Text, |&kind| Flat::Time(kind)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if matches!(self, Shape::Null) {
            *self = Shape::List(Box::default());
        }
        let Shape::List(item) = self else { return Err(de::Error::custom(MIXED)) };
        while items.next_element_seed(&mut **item)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        if matches!(self, Shape::Null) {
            *self = Shape::Object(Vec::new(), HashMap::new());
        }
        let Shape::Object(fields, places) = self else { return Err(de::Error::custom(MIXED)) };
        let mut next = 0;
        while let Some(key) = object.next_key::<String>()? {
            // Keys nearly always come in the same order.
            let in_order = fields.get(next).is_some_and(|(known, _)| *known == key);
            let place = if in_order { next } else { place_of(fields, places, &key) };
            object.next_value_seed(&mut fields[place].1)?;
            next = place + 1;
        }
        Ok(())
    }
}
