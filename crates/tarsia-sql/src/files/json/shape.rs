//! Finding the types that JSON values call for.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use arrow::datatypes::{DataType, Field};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use tarsia::{Error, Result};

use crate::files::chunks::Chunk;
use crate::files::csv::{EXACT_IN_DOUBLE, Kind, Order};

/// The parser would report an integer of more than 64 bits as a float. Here it has quotes in place
/// of its first and last letters, which makes it text and moves nothing.
fn with_long_integers_quoted(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut quoted, mut at) = (Cow::Borrowed(text), 0);
    while let Some(&first) = text.get(at) {
        let start = at;
        at += 1;
        if first == b'"' {
            while let Some(&letter) = text.get(at).filter(|&&letter| letter != b'"') {
                at += 1 + usize::from(letter == b'\\');
            }
            at += 1;
        } else if first == b'-' || first.is_ascii_digit() {
            let in_number = |letter: &&u8| matches!(letter, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-');
            at += text[at..].iter().take_while(in_number).count();
            let number = &text[start..at];
            if number.len() > 18
                && number[1..].iter().all(u8::is_ascii_digit)
                && lexical_core::parse::<i64>(number).is_err()
            {
                let letters = quoted.to_mut();
                (letters[start], letters[at - 1]) = (b'"', b'"');
            }
        }
    }
    quoted
}

pub(super) fn shape_of(chunk: &Chunk) -> Result<Shape> {
    let (text, mut shape) = (with_long_integers_quoted(chunk.text()?.as_bytes()), Shape::Null);
    let mut input = serde_json::Deserializer::from_slice(&text);
    let is_closed = matches!(text.trim_ascii_end().last(), None | Some(b'}' | b']'));
    // Asking the parser whether more follows would have it count the lines so far, for every row.
    loop {
        let mut has_begun = false;
        let parsed = de::Deserializer::deserialize_any(&mut input, Rows(&mut shape, &mut has_begun));
        if is_closed && !has_begun && parsed.as_ref().is_err_and(serde_json::Error::is_eof) {
            return Ok(shape);
        }
        parsed.map_err(|error| {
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
}

/// The narrowest type that holds some values.
#[derive(Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Flat(Flat),
    List(Box<Shape>),
    /// With each key's place.
    Object(Vec<(String, Shape)>, HashMap<String, usize>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flat {
    Boolean,
    Integer,
    /// With one that a double would round.
    LongInteger,
    Float,
    /// A string such as "NaN", which is how JSON spells a float that is not finite.
    NotFinite,
    Time(Kind),
    Text,
}

const MIXED: &str = "lists, objects and plain values cannot share a column";

impl Shape {
    pub fn merge(&mut self, other: Self) -> Result<(), String> {
        match (&mut *self, other) {
            (_, Self::Null) => {}
            (Self::Null, other) => *self = other,
            (Self::Flat(ours), Self::Flat(theirs)) if *ours == theirs => {}
            (Self::Flat(ours), Self::Flat(theirs)) => {
                let is_number = |flat| matches!(flat, Flat::Integer | Flat::Float | Flat::NotFinite);
                *ours = match (*ours, theirs) {
                    (Flat::Integer, Flat::LongInteger) | (Flat::LongInteger, Flat::Integer) => {
                        Flat::LongInteger
                    }
                    _ if is_number(*ours) && is_number(theirs) => Flat::Float,
                    _ => Flat::Text,
                };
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

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Null | Self::Flat(Flat::Text | Flat::NotFinite) => DataType::Utf8,
            Self::Flat(Flat::Boolean) => DataType::Boolean,
            Self::Flat(Flat::Integer | Flat::LongInteger) => DataType::Int64,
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

/// A row, or an array of them. The flag is set once one has begun.
struct Rows<'a>(&'a mut Shape, &'a mut bool);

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
        *self.1 = true;
        self.0.visit_map(row)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<(), A::Error> {
        *self.1 = true;
        while rows.next_element_seed(Rows(self.0, self.1))?.is_some() {}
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

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.add(if value.unsigned_abs() > EXACT_IN_DOUBLE { Flat::LongInteger } else { Flat::Integer })
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.add(Flat::Text),
        }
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
