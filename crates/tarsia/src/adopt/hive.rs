//! Partition columns from folders named `key=value`.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field};
use chrono::NaiveDate;
use percent_encoding::percent_decode_str;

use super::listing::Listed;
use crate::format::{Literal, fold_case, types};
use crate::{Error, Result, cast};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) struct Partitions {
    pub keys: Vec<String>,
    /// For each file, the value of each key.
    pub values: Vec<Vec<Literal>>,
}

/// Adds a column for each key. If the files have one of that name, it keeps its type.
pub(super) fn partitions(files: &[Listed], fields: &mut Vec<Field>) -> Result<Partitions> {
    let pairs: Vec<_> = files.iter().map(pairs_of).collect::<Result<_>>()?;
    let keys: Vec<_> = pairs.first().into_iter().flatten().map(|(key, _)| key.clone()).collect();
    for (file, pairs) in files.iter().zip(&pairs) {
        if !pairs.iter().map(|(key, _)| fold_case(key)).eq(keys.iter().map(|key| fold_case(key))) {
            return Err(Error::invalid(format!(
                "cannot adopt {}: its key=value folders are not those of {}",
                file.path, files[0].path
            )));
        }
    }
    let mut values = vec![Vec::new(); files.len()];
    for (level, key) in keys.iter().enumerate() {
        let texts: Vec<_> =
            pairs.iter().map(|pairs| Some(pairs[level].1.as_str()).filter(|text| *text != NULL)).collect();
        let place = fields.iter().position(|field| fold_case(field.name()) == fold_case(key));
        let field = match place {
            Some(place) => &mut fields[place],
            None => fields.push_mut(Field::new(key, DataType::Null, true)),
        };
        field.set_nullable(true);
        if field.data_type().is_null() {
            field.set_data_type(type_of(&texts));
        }
        let data_type = types::stored(field.data_type());
        for ((file, text), values) in files.iter().zip(texts).zip(&mut values) {
            let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
            let value = cast::assign(&text, &data_type)
                .map_err(|error| error.context(format_args!("cannot adopt {}: column {key:?}", file.path)))?;
            values.push(Literal::of(&value)?);
        }
    }
    Ok(Partitions { keys, values })
}

fn pairs_of(file: &Listed) -> Result<Vec<(String, String)>> {
    let pairs = file.folders().filter_map(|name| name.split_once('='));
    let pairs: Option<_> = pairs.map(|(key, value)| decode(key).zip(decode(value))).collect();
    pairs.ok_or_else(|| {
        Error::invalid(format!("cannot adopt {}: a folder's escapes are not UTF-8", file.path))
    })
}

/// Undoes percent-encoding. Unlike in a form, `+` is itself.
fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

/// A number or date only if every value is the one spelling of it, so that `007` stays as it is.
fn type_of(texts: &[Option<&str>]) -> DataType {
    fn are_all<T: std::str::FromStr + ToString>(texts: &[Option<&str>]) -> bool {
        let mut texts = texts.iter().flatten().peekable();
        texts.peek().is_some()
            && texts.all(|text| text.parse::<T>().is_ok_and(|value| value.to_string() == *text))
    }
    if are_all::<i64>(texts) {
        DataType::Int64
    } else if are_all::<NaiveDate>(texts) {
        DataType::Date32
    } else {
        DataType::Utf8
    }
}
