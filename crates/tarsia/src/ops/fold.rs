//! Merging a field's layers into one. No row moves, no value changes, and base files stay.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use crate::file::Files;
use crate::format::{Action, Field, FieldId, Fold, Layer, Literal, Segment, SegmentId, Slice, State};
use crate::layer::{LayerWriter, Shape, Stacks};
use crate::rows::Rows;
use crate::scan::{Columns, Plan, Target};
use crate::{Result, Transaction};

/// A stack with this many patches is folded by the update that made it so deep.
const DEEP: usize = 8;
/// Folded patches that cover one row in this many become a dense layer.
const DENSE_SHARE: u64 = 8;
/// The same for values of at most so many bytes, which take far longer to lay over than to read.
const THIN_DENSE_SHARE: u64 = 32;
const THIN_BYTES: u64 = 32;
/// A segment's dense layers are merged once so many files, each below so many bytes, hold them.
/// An update waits for more and smaller ones than OPTIMIZE does.
const SCATTERED: (usize, u64) = (8, 16 << 20);
const BADLY_SCATTERED: (usize, u64) = (32, 2 << 20);

/// Whether a segment's base file is also another's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shared {
    No,
    WithOlder,
    WithNewer,
}

/// How to fold one stack. Fields with equal recipes throughout are folded into one file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Recipe {
    /// Everything into a dense layer.
    Dense,
    /// The newest patches, named by file and first row, into one.
    Patch(Vec<(Arc<str>, u32)>),
}

fn patch_rows(stack: &[Layer]) -> Vec<u64> {
    let patches = stack.iter().filter(|layer| !layer.covers_all());
    patches.filter_map(Layer::slice).map(|slice| slice.rows.into()).collect()
}

/// Whether the field's patches are worth a dense layer. Only if that depends on its size is a file opened.
async fn is_well_covered(files: &Files, state: &State, segment: &Segment, field: FieldId) -> Result<bool> {
    let (patched, rows) = (patch_rows(segment.stack(field)).iter().sum::<u64>(), u64::from(segment.rows));
    match state.definition.stored_field(field) {
        Some(field) if patched * DENSE_SHARE < rows && patched * THIN_DENSE_SHARE >= rows => {
            let stack = Stacks::new(files, segment).open(field).await?;
            Ok(stack.decoded_bytes(&(0..segment.rows)) <= rows * THIN_BYTES)
        }
        _ => Ok(patched * DENSE_SHARE >= rows),
    }
}

fn newest_patches(stack: &[Layer], count: usize) -> Recipe {
    let slices = stack[stack.len() - count..].iter().filter_map(Layer::slice);
    Recipe::Patch(slices.map(|slice| (slice.file.path.clone(), slice.start)).collect())
}

/// Whether an update of the field would fold its stack.
pub(crate) fn is_deep(segment: &Segment, field: FieldId) -> bool {
    when_due(segment, segment.stack(field)).is_some()
}

/// What keeps a stack cheap to read, at a bounded cost per update.
fn when_due(segment: &Segment, stack: &[Layer]) -> Option<Recipe> {
    let rows = patch_rows(stack);
    if rows.len() >= 2 && rows.iter().sum::<u64>() >= segment.rows.into() {
        return Some(Recipe::Dense);
    }
    // A patch far larger than all above it is not worth writing again for their sake.
    let dwarfs_the_rest = |index: &usize| rows[*index] > 4 * rows[index + 1..].iter().sum::<u64>();
    (rows.len() >= DEEP)
        .then(|| newest_patches(stack, rows.len() - (0..DEEP / 2).take_while(dwarfs_the_rest).count()))
}

/// The fields whose dense layers are small, if they lie in many files.
fn scattered(
    segment: &Segment,
    (many, small): (usize, u64),
    bytes: impl Fn(&Slice) -> u64,
) -> BTreeSet<FieldId> {
    let (mut fields, mut files) = (BTreeSet::new(), BTreeSet::new());
    for (field, stack) in &segment.layers {
        if let Some(Layer::Dense(slice)) = stack.first()
            && bytes(slice) < small
        {
            fields.insert(*field);
            files.insert(&slice.file.path);
        }
    }
    if files.len() >= many { fields } else { BTreeSet::new() }
}

impl Transaction {
    /// Folds the stacks that this transaction's updates have made deep, or have scattered over many files.
    pub(super) async fn fold_deep_stacks(&mut self) -> Result<()> {
        let mut written = BTreeSet::new();
        for action in &self.draft.actions {
            if let Action::AddLayers { segment, layers } = action {
                written.extend(layers.iter().map(|(field, _)| (*segment, *field)));
            }
        }
        self.fold_due(written).await
    }

    /// Folds those of the stacks that are deep.
    pub(crate) async fn fold_due(&mut self, stacks: BTreeSet<(SegmentId, FieldId)>) -> Result<()> {
        let (mut due, mut spread) = (BTreeMap::new(), BTreeSet::new());
        let (state, files) = (self.state(), Files::new(self.store()));
        for (id, field) in stacks {
            let Some(segment) = state.segment(id)? else { continue };
            if let Some(recipe) = when_due(segment, segment.stack(field)) {
                let is_dense = is_well_covered(&files, &state, segment, field).await?;
                due.insert((field, id), if is_dense { Recipe::Dense } else { recipe });
            }
            if matches!(segment.stack(field), [Layer::Dense(_)]) && spread.insert(id) {
                let fields = scattered(segment, BADLY_SCATTERED, |slice| slice.file.size);
                due.extend(fields.into_iter().map(|field| ((field, id), Recipe::Dense)));
            }
        }
        self.fold(due.into_iter().map(|((field, id), recipe)| (field, id, recipe)).collect()).await
    }

    /// Folds every stack of these segments that would read faster for it. What segments share stays
    /// shared, but for a well-patched column of the newest clone: its dense layer serves the clones to come.
    pub(super) async fn fold_segments(&mut self, segments: &[(&Arc<Segment>, Shared)]) -> Result<()> {
        let (mut plan, state, files) = (Vec::new(), self.state(), Files::new(self.store()));
        for (segment, shared) in segments {
            let scattered = scattered(segment, SCATTERED, |slice| slice.bytes);
            for (&field, stack) in &segment.layers {
                let rows = patch_rows(stack);
                if *shared != Shared::WithNewer && is_well_covered(&files, &state, segment, field).await?
                    || *shared == Shared::No && scattered.contains(&field)
                {
                    plan.push((field, segment.id, Recipe::Dense));
                } else if rows.len() >= 2 {
                    plan.push((field, segment.id, newest_patches(stack, rows.len())));
                }
            }
        }
        self.fold(plan).await
    }

    async fn fold(&mut self, plan: Vec<(FieldId, SegmentId, Recipe)>) -> Result<()> {
        let state = self.state();
        let mut by_field = BTreeMap::<_, Vec<_>>::new();
        plan.into_iter()
            .for_each(|(field, segment, recipe)| by_field.entry(field).or_default().push((segment, recipe)));
        let mut groups = BTreeMap::<_, Vec<Field>>::new();
        for (field, recipes) in by_field {
            groups.entry(recipes).or_default().extend(state.definition.stored_field(field).cloned());
        }
        for (recipes, fields) in groups {
            for fold in self.fold_together(&fields, recipes.into_iter().collect()).await? {
                Arc::make_mut(&mut self.draft.state).fold(&fold)?;
                self.draft.folds.push(fold);
            }
        }
        Ok(())
    }

    async fn fold_together(
        &self,
        fields: &[Field],
        recipes: BTreeMap<SegmentId, Recipe>,
    ) -> Result<Vec<Fold>> {
        let (state, files) = (self.state(), Files::new(self.store()));
        let ids: Vec<_> = fields.iter().map(|field| field.id).collect();
        let mut work = Vec::with_capacity(recipes.len());
        for (id, recipe) in &recipes {
            let target =
                |segment: &Arc<Segment>| target(files.clone(), segment.clone(), ids.clone(), recipe.clone());
            work.extend(state.segment(*id)?.map(target));
        }
        let targets = stream::iter(work).buffered(self.store().read_ahead());
        let mut pieces = Plan::new(self.store(), &state, Columns::of_fields(fields), None)?.run(targets, Ok);
        let mut writer = LayerWriter::new(&self.staging, fields.to_vec());
        while let Some(piece) = pieces.try_next().await? {
            let shape = if recipes[&piece.segment.id] == Recipe::Dense { Shape::Dense } else { Shape::Patch };
            writer.write(&piece.segment, shape, &piece.rows, &piece.columns).await?;
        }
        let mut folds = Vec::new();
        for (segment, layers) in writer.finish().await? {
            for (field, with) in layers {
                let stack = state.segment(segment)?.map_or(&[][..], |segment| segment.stack(field));
                folds.push(Fold {
                    segment,
                    field,
                    replaces: replaced(stack, &recipes[&segment]).to_vec(),
                    with,
                });
            }
        }
        Ok(folds)
    }
}

fn replaced<'a>(stack: &'a [Layer], recipe: &Recipe) -> &'a [Layer] {
    match recipe {
        Recipe::Dense => stack,
        Recipe::Patch(patches) => &stack[stack.len() - patches.len()..],
    }
}

/// The rows whose values make up the folded layer.
async fn target(
    files: Arc<Files>,
    segment: Arc<Segment>,
    fields: Vec<FieldId>,
    recipe: Recipe,
) -> Result<Target> {
    if recipe == Recipe::Dense {
        return Ok(Target::exactly(&segment, Rows::Range(0..segment.rows)));
    }
    let (stacks, mut positions) = (Stacks::new(&files, &segment), Vec::new());
    for layer in replaced(segment.stack(fields[0]), &recipe) {
        if let Some(patch) = layer.slice() {
            positions.extend_from_slice(&stacks.positions(patch).await?);
        }
    }
    positions.sort();
    positions.dedup();
    // The patches cover all those rows, so nothing below them needs to be read.
    let only_patches = |&field: &FieldId| {
        (
            field,
            Arc::new([&[Layer::Constant(Literal::NULL)], replaced(segment.stack(field), &recipe)].concat()),
        )
    };
    let segment = Segment { layers: fields.iter().map(only_patches).collect(), ..Segment::clone(&segment) };
    Ok(Target::exactly(&Arc::new(segment), Rows::from_sorted(positions)))
}
