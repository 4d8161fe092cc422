//! Sharing a backfill among workers.
//!
//! Each worker gets a range of addresses, fills it for a while, and hands back its results and the
//! rest of the range. When a worker runs out, a rest is divided. So the work balances itself,
//! whatever a row costs and wherever the pending ones lie, and a task that dies loses little.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::Staged;
use super::pass::Pass;
use super::task::{BackfillOutcome, BackfillTask, Done, Work};
use crate::format::{FieldId, State, Tracker};
use crate::ops::backfill::tracker_of;
use crate::ops::fold::is_deep;
use crate::scan::addresses;
use crate::{Backfill, Commit, Error, Filter, Result, Scan, Table, col};

/// A task lasts a twentieth of the time so far, within these limits. That bounds how long workers
/// wait for the last one.
const SHORTEST_TASK: Duration = Duration::from_secs(1);
const LONGEST_TASK: Duration = Duration::from_secs(30);
/// Results that arrive within this time of a commit wait for the next.
const COMMIT_PAUSE: Duration = Duration::from_millis(500);
/// How many passes in a row may lose all their results.
const FRUITLESS_PASSES: u32 = 5;

/// The coordinator of a backfill that [`BackfillWorker`](super::BackfillWorker)s compute. It reads
/// and writes no column's values.
///
/// Until it [`is_done`](Self::is_done): send out [`tasks`](Self::tasks), call
/// [`commit_if_due`](Self::commit_if_due), and [`accept`](Self::accept) the next outcome.
#[derive(Debug)]
pub struct BackfillJob {
    table: Table,
    spec: Backfill,
    workers: usize,
    phase: Phase,
    waiting: VecDeque<Work>,
    running: BTreeSet<u64>,
    issued: u64,
    results: Vec<Staged>,
    /// The outputs, and whatever else got layers with them.
    written: BTreeSet<FieldId>,
    fruitless: u32,
    started: Instant,
    committed: Instant,
    total: Commit,
}

#[derive(Debug)]
enum Phase {
    New,
    Beginning { rows_before: u64 },
    Filling { pass: Box<Pass>, pending: Box<Scan>, rows_before: u64 },
    Folding,
    Done,
}

impl BackfillJob {
    /// A backfill for about this many workers. It reads nothing yet.
    pub fn new(table: Table, spec: Backfill, workers: usize) -> Result<Self> {
        table.check_backfill(&spec)?;
        if workers == 0 {
            return Err(Error::invalid("a backfill needs a worker"));
        }
        Ok(Self {
            table,
            spec,
            workers,
            phase: Phase::New,
            waiting: VecDeque::new(),
            running: BTreeSet::new(),
            issued: 0,
            results: Vec::new(),
            written: BTreeSet::new(),
            fruitless: 0,
            started: Instant::now(),
            committed: Instant::now(),
            total: Commit::default(),
        })
    }

    /// Whether every row that was pending is filled and committed.
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done)
    }

    /// The sum of the commits so far.
    pub fn total(&self) -> &Commit {
        &self.total
    }

    /// Tasks for up to `idle` workers. There are none while the job waits for those that are running.
    pub async fn tasks(&mut self, idle: usize) -> Result<Vec<BackfillTask>> {
        while self.waiting.is_empty() && self.running.is_empty() && !self.is_done() {
            self.commit().await?;
            self.phase = self.next_phase().await?;
        }
        if let Some(spare @ 1..) = idle.checked_sub(self.waiting.len())
            && let Some(Work::Fill { addresses, .. }) = self.waiting.back().cloned()
        {
            self.waiting.pop_back();
            self.waiting.extend(self.fills(&self.phase, &addresses, spare + 1)?);
            if self.waiting.is_empty() && self.running.is_empty() {
                return Box::pin(self.tasks(idle)).await;
            }
        }
        let count = idle.min(self.waiting.len());
        let numbers = self.issued..self.issued + count as u64;
        self.running.extend(numbers.clone());
        self.issued = numbers.end;
        Ok(numbers
            .zip(self.waiting.drain(..count))
            .map(|(number, work)| BackfillTask { number, work })
            .collect())
    }

    /// Takes a task's outcome. Of several for one task, the first counts.
    pub fn accept(&mut self, outcome: BackfillOutcome) -> Result<()> {
        if !self.running.remove(&outcome.number) {
            return Ok(());
        }
        match (outcome.done, &mut self.phase) {
            (Done::Committed(commit), _) => self.total.add(&commit),
            (Done::Lost, Phase::Filling { pass, .. }) => (pass.void, pass.lost) = (true, true),
            (Done::Filled { staged, rest }, Phase::Filling { .. }) => {
                self.written.extend(staged.stacks().map(|(_, field)| field));
                self.results.extend((!staged.updates.is_empty()).then_some(*staged));
                self.waiting.extend(rest.and_then(|rest| self.fill(&self.phase, rest)));
            }
            _ => return Err(Error::invalid("a task's outcome belongs to another backfill")),
        }
        self.give_up_void_pass();
        Ok(())
    }

    /// Commits the accepted results, unless a commit was made just now.
    pub async fn commit_if_due(&mut self) -> Result<()> {
        let rows: u64 = self.results.iter().map(|staged| staged.report.rows_changed).sum();
        match self.committed.elapsed() >= COMMIT_PAUSE || rows >= self.spec.commit_rows as u64 {
            true => self.commit().await,
            false => Ok(()),
        }
    }

    /// Commits the accepted results. Call it before giving up after a task's failure.
    pub async fn commit(&mut self) -> Result<()> {
        if let (Phase::Filling { pass, .. }, false) = (&mut self.phase, self.results.is_empty()) {
            // After a commit whose outcome is unknown they must not be tried again.
            let results = std::mem::take(&mut self.results);
            self.total.add(&pass.commit(&self.table, &results).await?);
            self.committed = Instant::now();
            self.give_up_void_pass();
        }
        Ok(())
    }

    fn give_up_void_pass(&mut self) {
        if matches!(&self.phase, Phase::Filling { pass, .. } if pass.void) {
            self.waiting.clear();
        }
    }

    async fn next_phase(&mut self) -> Result<Phase> {
        let latest = self.table.snapshot().await?.allow_full_scan(self.spec.allow_full_scan);
        latest.check_required_filter(&self.spec.filter)?;
        self.total.version = self.total.version.max(latest.version());
        let (trackers, is_new) = (self.trackers(&latest.state)?, matches!(self.phase, Phase::New));
        match &self.phase {
            Phase::Filling { pass, rows_before, .. } if pass.lost => {
                self.fruitless = if self.total.rows_changed == *rows_before { self.fruitless + 1 } else { 0 };
                if self.fruitless == FRUITLESS_PASSES {
                    return Err(Error::conflict(format!(
                        "other writers keep rewriting, restoring or vacuuming table {:?} under the backfill",
                        latest.name()
                    )));
                }
            }
            Phase::Filling { .. } => {
                self.waiting.extend(self.folds(&latest.state)?);
                return Ok(Phase::Folding);
            }
            // The function saw no row, so there is no column.
            Phase::Beginning { rows_before }
                if trackers.is_none() && self.total.rows_changed == *rows_before =>
            {
                return Ok(Phase::Done);
            }
            Phase::Folding | Phase::Done => return Ok(Phase::Done),
            Phase::New | Phase::Beginning { .. } => {}
        }
        let recompute = is_new && self.spec.recompute;
        let Some(trackers) = trackers.filter(|_| !recompute) else {
            self.waiting.push_back(Work::Begin { recompute });
            return Ok(Phase::Beginning { rows_before: self.total.rows_changed });
        };
        self.written.extend(trackers.iter().flat_map(|tracker| [tracker.output, tracker.done.id]));
        let pending = Filter::Or(trackers.iter().map(|tracker| col(&tracker.done.name).eq(false)).collect());
        let phase = Phase::Filling {
            pending: Box::new(latest.scan().filter(pending.and(self.spec.filter.clone()))),
            pass: Box::new(Pass::new(latest.state, trackers)),
            rows_before: self.total.rows_changed,
        };
        self.waiting.extend(self.fills(&phase, &(0..u64::MAX), self.workers)?);
        Ok(phase)
    }

    /// The outputs' records of done rows, if each has one that follows these inputs.
    fn trackers(&self, state: &State) -> Result<Option<Vec<Tracker>>> {
        let inputs = self.spec.input_ids(state)?;
        Ok(self.spec.outputs.iter().map(|(name, _)| tracker_of(state, name, &inputs).cloned()).collect())
    }

    fn fills(&self, phase: &Phase, range: &Range<u64>, count: usize) -> Result<Vec<Work>> {
        let Phase::Filling { pending, .. } = phase else { return Ok(Vec::new()) };
        let splits =
            pending.splits_within(range, count, self.spec.batch_rows.try_into().unwrap_or(u32::MAX))?;
        Ok(splits.into_iter().filter_map(|split| self.fill(phase, split.addresses)).collect())
    }

    fn fill(&self, phase: &Phase, addresses: Range<u64>) -> Option<Work> {
        let Phase::Filling { pass, .. } = phase else { return None };
        let (version, txn) = (pass.state.version, pass.state.txn.clone());
        let length = (self.started.elapsed() / 20).clamp(SHORTEST_TASK, LONGEST_TASK);
        (!addresses.is_empty()).then_some(Work::Fill { version, txn, addresses, length })
    }

    fn folds(&self, state: &State) -> Result<Vec<Work>> {
        let fields: Vec<_> = self.written.iter().copied().collect();
        let due =
            state.segments.choose(|_| true, |segment| fields.iter().any(|&field| is_deep(segment, field)))?;
        let due: Vec<_> = due.into_iter().map(|segment| addresses(segment)).collect();
        let fold = |run: &[Range<u64>]| Work::Fold {
            fields: fields.clone(),
            addresses: run[0].start..run[run.len() - 1].end,
        };
        Ok(due.chunks(due.len().div_ceil(self.workers).max(1)).map(fold).collect())
    }
}
