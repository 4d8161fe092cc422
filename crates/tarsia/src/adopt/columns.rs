//! One schema for files whose columns differ in order, letter case, presence or width.

use arrow::datatypes::{DataType, Field};
use foldhash::{HashMap, HashSet};

use super::listing::Listed;
use crate::file::Foreign;
use crate::format::is_wider;
use crate::format::{fold_case, types};
use crate::{Error, NewColumn, Result};

/// A column as one file has it.
pub(super) struct Declared {
    field: Field,
    /// What it can be read as too, if it has INT96 values.
    in_micros: Option<DataType>,
}

impl Declared {
    pub async fn of(file: &Foreign) -> Result<Vec<Self>> {
        let (mut columns, mut names) = (Vec::new(), HashSet::default());
        for (column, field) in file.fields.iter().enumerate() {
            if !names.insert(fold_case(field.name())) {
                return Err(Error::invalid(format!("two columns are named {:?}", field.name())));
            }
            let mut field = field.as_ref().clone();
            field.set_data_type(NewColumn::from(field.clone()).to_field(0)?.data_type);
            let in_micros = file.in_micros(column, field.data_type());
            if let Some(in_micros) = &in_micros
                && file.overflows(column, &types::stored(field.data_type())).await?
            {
                field.set_data_type(in_micros.clone());
            }
            columns.push(Self { field, in_micros });
        }
        Ok(columns)
    }
}

/// Every column that any file has, under its first name and with its widest type.
pub(super) fn unite(files: &[Listed], declared: Vec<Vec<Declared>>) -> Result<Vec<Field>> {
    let (mut places, mut columns) = (HashMap::default(), Vec::<Vec<(&Listed, Declared)>>::new());
    for (file, declared) in files.iter().zip(declared) {
        for column in declared {
            let place = *places.entry(fold_case(column.field.name())).or_insert(columns.len());
            columns.resize_with(columns.len().max(place + 1), Vec::new);
            columns[place].push((file, column));
        }
    }
    let field = |uses: &Vec<(&Listed, Declared)>| {
        let is_nullable =
            uses.len() < files.len() || uses.iter().any(|(_, column)| column.field.is_nullable());
        Ok(uses[0].1.field.clone().with_data_type(widest(uses)?).with_nullable(is_nullable))
    };
    columns.iter().map(field).collect()
}

fn widest(uses: &[(&Listed, Declared)]) -> Result<DataType> {
    let holds = |wide: &Declared, narrow: &Declared| {
        let (from, to) = (narrow.field.data_type(), wide.field.data_type());
        from == to
            || narrow.in_micros.as_ref() == Some(to)
            || is_wider(&types::stored(from), &types::stored(to))
    };
    let mut best = &uses[0];
    for other in uses {
        if !holds(&best.1, &other.1) && holds(&other.1, &best.1) {
            best = other;
        }
    }
    let (best_file, best) = best;
    let data_type = best.field.data_type();
    match uses.iter().find(|(_, column)| !holds(best, column)) {
        Some((file, Declared { field, .. })) => Err(Error::invalid(format!(
            "cannot adopt {}: column {:?} is {} there, and {data_type} in {}",
            file.path,
            field.name(),
            field.data_type(),
            best_file.path
        ))),
        // One file's dictionary keys may be too narrow for another's values.
        None if uses.iter().any(|(_, column)| column.field.data_type() != data_type) => {
            Ok(types::stored(data_type))
        }
        None => Ok(data_type.clone()),
    }
}
