//! Writing the rows of one partition as base files.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field as ArrowField;

use crate::Result;
use crate::file::{FileWriter, Kind, Staging};
use crate::format::{Definition, Field, Literal, Segment};
use crate::task::{self, Task};

/// Fat rows end a segment before it has its full number.
pub(super) const SEGMENT_BYTES: u64 = 1 << 30;

pub(super) struct SegmentWriter {
    staging: Arc<Staging>,
    fields: Arc<[Field]>,
    partition: Vec<Literal>,
    file: Option<FileWriter>,
    /// A file syncs while the next is being written.
    finishing: VecDeque<Task<Segment>>,
    done: Vec<Segment>,
}

impl SegmentWriter {
    pub fn new(staging: &Arc<Staging>, definition: &Definition, partition: Vec<Literal>) -> Self {
        Self {
            staging: staging.clone(),
            fields: definition.stored_fields().cloned().collect(),
            partition,
            file: None,
            finishing: VecDeque::new(),
            done: Vec::new(),
        }
    }

    /// Appends rows, given every column in its stored type.
    pub async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let (mut start, len, limit) =
            (0, columns[0].len(), self.staging.store.options.segment_rows.clamp(1, 1 << 30));
        while start < len {
            let mut file = match self.file.take() {
                Some(file) => file,
                None => {
                    let fields = self
                        .fields
                        .iter()
                        .map(|field| ArrowField::new(&field.name, field.stored_type(), true));
                    FileWriter::create(&self.staging, Kind::Base, fields.collect()).await?
                }
            };
            let rows = (len - start).min((limit - file.rows()) as usize);
            match rows == len {
                true => file.write(columns).await?,
                false => {
                    file.write(&columns.iter().map(|column| column.slice(start, rows)).collect::<Vec<_>>())
                        .await?
                }
            }
            start += rows;
            if file.rows() < limit && file.decoded_bytes() < SEGMENT_BYTES {
                self.file = Some(file);
                continue;
            }
            let syncing = self.close(file).await?;
            self.finishing.push_back(task::spawn(syncing));
            self.wait_until(task::cores()).await?;
        }
        Ok(())
    }

    /// The new segments, whose ids are still to be set.
    pub async fn finish(mut self) -> Result<Vec<Segment>> {
        let last = match self.file.take() {
            Some(file) => Some(self.close(file).await?.await?),
            None => None,
        };
        self.wait_until(0).await?;
        self.done.extend(last);
        Ok(self.done)
    }

    async fn close(&mut self, file: FileWriter) -> Result<impl Future<Output = Result<Segment>> + use<>> {
        let (fields, partition, rows) = (self.fields.clone(), self.partition.clone(), file.rows());
        let syncing = file.close().await?;
        Ok(async move {
            let (written, ids) = (syncing.await?, fields.iter().map(|field| field.id).collect());
            Ok(Segment::new(written.file.clone(), rows, ids, written.stats(), partition))
        })
    }

    async fn wait_until(&mut self, still_finishing: usize) -> Result<()> {
        for task in self.finishing.drain(..self.finishing.len().saturating_sub(still_finishing)) {
            self.done.push(task.await?);
        }
        Ok(())
    }
}
