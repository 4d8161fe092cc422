//! SHOW and DESCRIBE.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use tarsia::Result;

use super::create::COMMENT;
use super::definition::{create_statement, default_text};
use crate::bind::Binder;
use crate::bind::generated::current_text;
use crate::reports::{batch, numbers, texts};
use crate::session::Temporary;
use crate::syntax::{Show, parse_query};
use crate::{quote_name, type_name};

impl Binder<'_> {
    pub(super) async fn show(&self, what: &Show) -> Result<RecordBatch> {
        match what {
            Show::Tables => batch([("name", texts(self.session.table_names().await?.iter().map(Some)))]),
            Show::Columns(name) => self.describe(name).await,
            Show::Create(name) => {
                batch([("statement", texts([Some(create_statement(&self.snapshot(name).await?)?)]))])
            }
            Show::Partitions(name) => {
                let (table, partitions) = self
                    .snapshot(name)
                    .await
                    .and_then(|table| Ok((table.partition_by(), table.partitions()?)))?;
                if table.is_empty() {
                    return Err(tarsia::Error::invalid(format!("table {name:?} is not partitioned")));
                }
                let keys = partitions.columns()[..table.len()]
                    .iter()
                    .map(|values| arrow::compute::SortColumn { values: values.clone(), options: None });
                let order = arrow::compute::lexsort_to_indices(&keys.collect::<Vec<_>>(), None)?;
                Ok(arrow::compute::take_record_batch(&partitions, &order)?)
            }
            Show::Tags(name) => {
                let table = self.snapshot(name).await?;
                batch([
                    ("tag", texts(table.tags().keys().map(Some))),
                    ("version", numbers(table.tags().values().copied())),
                ])
            }
        }
    }

    async fn describe(&self, name: &str) -> Result<RecordBatch> {
        let (schema, table) = match self.session.temporary(name) {
            Some(Temporary::View(_) | Temporary::Data(_)) => (
                self.bind(parse_query(&format!("SELECT * FROM {}", quote_name(name)))?)
                    .await?
                    .plan
                    .schema()
                    .inner()
                    .clone(),
                None,
            ),
            _ => self.snapshot(name).await.map(|table| (table.schema(), Some(table)))?,
        };
        let defaults = schema
            .fields
            .iter()
            .map(|field| table.as_ref().map_or(Ok(None), |table| default_text(table, field)));
        batch([
            ("name", texts(schema.fields.iter().map(|field| Some(field.name())))),
            ("type", texts(schema.fields.iter().map(|field| Some(type_name(field.data_type()))))),
            (
                "nullable",
                Arc::new(
                    schema.fields.iter().map(|field| Some(field.is_nullable())).collect::<BooleanArray>(),
                ),
            ),
            ("default", texts(defaults.collect::<Result<Vec<_>>>()?)),
            (
                "generated",
                texts(
                    schema.fields.iter().map(|field| {
                        table.as_ref()?.generation(field.name()).as_ref().map(current_text)?.ok()
                    }),
                ),
            ),
            ("comment", texts(schema.fields.iter().map(|field| field.metadata().get(COMMENT)))),
        ])
    }
}
