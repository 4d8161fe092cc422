//! Checking every checksum and invariant of every kept version.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};

use crate::file::{Column, Files, bitmap};
use crate::format::{Entry, FileRef, Layer, Segment, State};
use crate::layer::Stacks;
use crate::log::{self, LogFile};
use crate::rows::Rows;
use crate::store::{GROUP_BYTES, Store};
use crate::{Error, ErrorKind, Result, Table, arrays, task};

/// What [`Table::verify`] found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// Each fault, naming its file. Empty for a sound table.
    pub problems: Vec<String>,
    /// The newest version that reads whole.
    pub last_good_version: Option<u64>,
    /// The versions that were checked.
    pub versions: u64,
    /// The Parquet files that were read.
    pub files: usize,
    /// Their total size.
    pub bytes: u64,
}

impl Table {
    /// Reads everything that the kept versions need. Damage is reported, not returned as an error.
    pub async fn verify(&self) -> Result<Verification> {
        let kept = || async {
            self.refresh().await.ok().flatten().map(|latest| (latest.oldest, latest.tags.clone()))
        };
        loop {
            let (before, report) = (kept().await, self.verify_once().await?);
            // What a vacuum deleted meanwhile is no damage.
            if report.problems.is_empty() || kept().await == before {
                return Ok(report);
            }
        }
    }

    async fn verify_once(&self) -> Result<Verification> {
        let mut verifier = Verifier {
            store: &Store { cache: Arc::default(), ..self.store.clone() },
            problems: BTreeSet::new(),
            files: HashMap::default(),
            segments: HashMap::default(),
            report: Verification::default(),
        };
        let latest = verifier.note(log::latest(&self.store, None).await)?;
        let listing = log::list(&self.store).await?;
        // A hint that holds the latest version opens without that version's record.
        let opened = latest.iter().flatten().map(|latest| latest.version);
        let last = listing.iter().map(|file| file.version()).chain(opened).max();
        let last = match (last, &latest) {
            (Some(last), _) => last,
            (None, None) => 0,
            (None, Some(_)) => return Err(Error::not_found(format!("there is no table {:?}", self.name))),
        };
        let latest = latest.flatten();

        let mut state = Some(State::default());
        for version in 0..=last {
            let stored = verifier.note(log::require_entry(&self.store, version).await)?;
            state = match (state, stored.filter(|stored| matches!(stored.entry, Entry::Commit(_)))) {
                (Some(mut state), Some(stored)) => {
                    verifier.note(stored.apply_to(&mut state, &self.store, version))?.map(|()| state)
                }
                _ => None,
            };
            let is_kept = latest.as_ref().is_none_or(|latest| latest.check_kept(version).is_ok());
            let must_have_checkpoint = state.is_none()
                && is_kept
                && latest.as_ref().is_some_and(|latest| latest.oldest >= version.max(1));
            if must_have_checkpoint || listing.binary_search(&LogFile::Checkpoint(version)).is_ok() {
                state = state.or(verifier.note(log::read_checkpoint(&self.store, version).await)?);
            }
            if let Some(state) = state.as_ref().filter(|_| is_kept) {
                verifier.check_version(state).await?;
            }
        }
        for map in latest.iter().flat_map(|latest| latest.row_maps.clone()).collect::<Vec<_>>() {
            verifier.check_file(&map.file).await?;
        }
        Ok(Verification {
            problems: verifier.problems.into_iter().collect(),
            files: verifier.files.len(),
            ..verifier.report
        })
    }
}

struct Verifier<'a> {
    store: &'a Store,
    problems: BTreeSet<String>,
    /// Whether each file is sound.
    files: HashMap<Arc<str>, bool>,
    /// Each segment as it was last checked, and whether it was sound.
    segments: HashMap<u32, (Arc<Segment>, bool)>,
    report: Verification,
}

impl Verifier<'_> {
    /// Records damage, and passes on any other failure.
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                self.problems.insert(error.to_string());
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    async fn check_version(&mut self, state: &State) -> Result<()> {
        let segments = self.note(state.segments.all())?;
        let mut sound = segments.is_some();
        for segment in segments.unwrap_or_default() {
            if self.segments.get(&segment.id).is_none_or(|(checked, _)| !Arc::ptr_eq(checked, segment)) {
                let verdict = self.check_segment(state, segment).await?;
                self.segments.insert(segment.id, (segment.clone(), verdict));
            }
            sound &= self.segments[&segment.id].1;
        }
        self.report.versions += 1;
        if sound {
            self.report.last_good_version = Some(state.version);
        }
        Ok(())
    }

    async fn check_segment(&mut self, state: &State, segment: &Segment) -> Result<bool> {
        let mut sound = self.note(bitmap::read(self.store, segment).await)?.is_some()
            & self.check_file(&segment.base).await?;
        let files = Files::new(self.store);
        let stacks = Stacks::new(&files, segment);
        for (&field, stack) in &segment.layers {
            for slice in stack.iter().filter_map(Layer::slice).collect::<Vec<_>>() {
                sound &= self.check_file(&slice.file).await?;
            }
            if let Some(field) = state.definition.stored_field(field) {
                sound &= self.note(stacks.open(field).await)?.is_some();
            }
        }
        Ok(sound)
    }

    async fn check_file(&mut self, file: &FileRef) -> Result<bool> {
        if !self.files.contains_key(&file.path) {
            let sound = self.note(read_whole(self.store, file).await)?.is_some();
            self.files.insert(file.path.clone(), sound);
            self.report.bytes = self.report.bytes.saturating_add(file.size);
        }
        Ok(self.files[&file.path])
    }
}

/// Decodes every page of every column, and checks the bytes between them.
async fn read_whole(store: &Store, file: &FileRef) -> Result<()> {
    let files = Files::new(store);
    let (_keep_open, count) = (files.column(file, 0, 0).await?, files.column_count(file).await?);
    let columns = task::map_ordered(futures::stream::iter(0..count).map(Ok), task::cores(), |index| {
        let (files, file) = (files.clone(), file.clone());
        async move {
            let (column, mut start) = (files.column(&file, index, 0).await?, 0);
            while start < column.rows() {
                let most = (column.rows() - start).min(1 << 16) as usize;
                let end = start
                    + arrays::rows_that_fit(most, GROUP_BYTES, |rows| {
                        column.decoded_bytes(start..start + rows as u32) as usize
                    }) as u32;
                column.read(&Rows::Range(start..end)).await?;
                start = end;
            }
            Ok(column)
        }
    });
    let columns: Vec<_> = columns.boxed().try_collect().await?;
    Column::check_frame(&columns).await
}
