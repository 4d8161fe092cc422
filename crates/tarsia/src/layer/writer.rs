//! Writing new values of some fields, segment by segment, as layers that share a file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::datatypes::{DataType, Field as ArrowField};

use crate::file::{FileWriter, Kind, Staging};
use crate::format::{Field, FieldId, Layer, Segment, SegmentId};
use crate::rows::Rows;
use crate::store::GROUP_BYTES;
use crate::{Result, arrays};

/// Past this, the next segment starts a new file.
const FILE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Dense,
    Patch,
}

impl Shape {
    /// For a write to `rows` live rows of a segment.
    pub fn of(segment: &Segment, rows: usize) -> Self {
        // A dense layer also holds filler for the deleted rows.
        if rows == segment.live_rows() as usize && 2 * rows >= segment.rows as usize {
            Self::Dense
        } else {
            Self::Patch
        }
    }
}

/// One segment's rows in the open file.
struct Run {
    segment: SegmentId,
    segment_rows: u32,
    shape: Shape,
    rows: Range<u32>,
}

pub(crate) struct LayerWriter {
    staging: Arc<Staging>,
    fields: Vec<Field>,
    file: Option<FileWriter>,
    runs: Vec<Run>,
    /// One row, to stand at the deleted positions of a dense layer.
    filler: Vec<ArrayRef>,
    /// NULL positions, for dense rows.
    no_positions: ArrayRef,
    layers: Vec<(SegmentId, Vec<(FieldId, Layer)>)>,
}

impl LayerWriter {
    pub fn new(staging: &Arc<Staging>, fields: Vec<Field>) -> Self {
        let no_positions = Arc::new(UInt32Array::new_null(0));
        Self {
            staging: staging.clone(),
            fields,
            file: None,
            runs: vec![],
            filler: vec![],
            no_positions,
            layers: vec![],
        }
    }

    /// Writes values, in their stored types, for `rows`. The calls for one segment come together,
    /// by ascending position and with one shape.
    pub async fn write(
        &mut self,
        segment: &Segment,
        shape: Shape,
        rows: &Rows,
        values: &[ArrayRef],
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        if self.runs.last().is_none_or(|run| run.segment != segment.id) {
            self.start_run(segment, shape).await?;
        }
        if shape == Shape::Patch {
            return self.append(Arc::new(UInt32Array::new(rows.to_buffer(), None)), values).await;
        }
        self.filler = values.iter().map(filler_like).collect();
        self.fill_to(rows.span().start).await?;
        match rows {
            Rows::Range(_) => self.append_dense(values).await,
            _ => {
                let picks = &rows.to_buffer();
                self.append_dense(
                    &values.iter().map(|values| spread(values, picks)).collect::<Result<Vec<_>>>()?,
                )
                .await
            }
        }
    }

    /// Each segment's new layers.
    pub async fn finish(mut self) -> Result<Vec<(SegmentId, Vec<(FieldId, Layer)>)>> {
        self.fill_to(u32::MAX).await?;
        self.finish_file().await?;
        Ok(self.layers)
    }

    async fn start_run(&mut self, segment: &Segment, shape: Shape) -> Result<()> {
        self.fill_to(u32::MAX).await?;
        if self.file.as_ref().is_some_and(|file| file.decoded_bytes() >= FILE_BYTES || file.rows() >= 1 << 30)
        {
            self.finish_file().await?;
        }
        let file = match &mut self.file {
            Some(file) => file,
            slot => {
                let values =
                    self.fields.iter().map(|field| ArrowField::new(&field.name, field.stored_type(), true));
                let fields =
                    [ArrowField::new("_pos", DataType::UInt32, true)].into_iter().chain(values).collect();
                slot.insert(FileWriter::create(&self.staging, Kind::Layers, fields).await?)
            }
        };
        // Row groups that line up with a scan's batches are read without a copy.
        if shape == Shape::Dense && segment.rows >= self.staging.store.options.group_rows {
            file.end_group().await?;
        }
        self.runs.push(Run {
            segment: segment.id,
            segment_rows: segment.rows,
            shape,
            rows: file.rows()..file.rows(),
        });
        Ok(())
    }

    async fn append(&mut self, positions: ArrayRef, values: &[ArrayRef]) -> Result<()> {
        if let (Some(file), Some(run)) = (&mut self.file, self.runs.last_mut()) {
            file.write(&[&[positions], values].concat()).await?;
            run.rows.end = file.rows();
        }
        Ok(())
    }

    async fn append_dense(&mut self, values: &[ArrayRef]) -> Result<()> {
        let len = values[0].len();
        if self.no_positions.len() < len {
            self.no_positions = Arc::new(UInt32Array::new_null(len));
        }
        self.append(self.no_positions.slice(0, len), values).await
    }

    /// Pads a dense run up to a position, or to its segment's end.
    async fn fill_to(&mut self, position: u32) -> Result<()> {
        while let Some(run) = self.runs.last().filter(|run| run.shape == Shape::Dense) {
            let missing = (position.min(run.segment_rows) as usize).saturating_sub(run.rows.len());
            if missing == 0 {
                break;
            }
            let row_bytes = arrays::bytes_of_all(&self.filler, 0..1);
            let count = arrays::rows_that_fit(missing, GROUP_BYTES, |rows| rows * row_bytes);
            let filler =
                self.filler.iter().map(|value| arrays::repeat(value, count)).collect::<Result<Vec<_>>>()?;
            self.append_dense(&filler).await?;
        }
        Ok(())
    }

    async fn finish_file(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let written = file.finish().await?;
        for run in self.runs.drain(..) {
            let layer = |column| match run.shape {
                Shape::Dense => Layer::Dense(written.slice(column, run.rows.clone())),
                Shape::Patch => {
                    let mut slice = written.slice(column, run.rows.clone());
                    slice.bytes += written.slice(0, run.rows.clone()).bytes / self.fields.len() as u64;
                    Layer::Patch(slice)
                }
            };
            let layers = self.fields.iter().zip(1..).map(|(field, column)| (field.id, layer(column)));
            self.layers.push((run.segment, layers.collect()));
        }
        Ok(())
    }
}

/// Fixed-width filler repeats a real value, because a NULL would cost the column its fastest
/// encoding. Other filler is NULL, which takes no space.
fn repeats_values(array: &dyn Array) -> bool {
    array.data_type().is_primitive()
        || matches!(array.data_type(), DataType::FixedSizeList(item, _) if item.data_type().is_primitive())
}

fn filler_like(values: &ArrayRef) -> ArrayRef {
    if repeats_values(values) {
        values.slice(0, 1)
    } else {
        arrow::array::new_null_array(values.data_type(), 1)
    }
}

/// One value for each position from the first pick to the last.
fn spread(values: &ArrayRef, picks: &[u32]) -> Result<ArrayRef> {
    let mut indices = UInt32Array::builder(picks.len());
    let repeats = repeats_values(values);
    for (index, &pick) in picks.iter().enumerate() {
        let gap = if index == 0 { 0 } else { (pick - picks[index - 1] - 1) as usize };
        match gap {
            0 => {}
            _ if repeats => indices.append_value_n(index as u32, gap),
            _ => indices.append_nulls(gap),
        }
        indices.append_value(index as u32);
    }
    Ok(arrow::compute::take(values, &indices.finish(), None)?)
}
