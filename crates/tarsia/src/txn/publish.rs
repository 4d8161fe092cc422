//! Making a draft the next version, against the writers that race for it.

use super::attempts::back_off;
use foldhash::HashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::format::{Action, Entry, Record, State};
use crate::log::{self, Race};
use crate::task::lock;
use crate::{Error, Monitor, Result};

use super::{Commit, Transaction, conflict, rebase};

impl Transaction {
    /// Makes the next version out of the draft as it stands.
    pub(crate) async fn publish(mut self) -> Result<Commit> {
        let mut before = self.base();
        let mut lost_races = 0;
        let outcome = loop {
            if let Some(commit) = self.already_committed(&before) {
                break Ok(commit);
            }
            if self.draft.handed_in.is_some_and(|stamp| stamp < before.oldest) {
                break Err(self.base().vacuumed());
            }
            let (mut record, after) = match self.record_after(&before) {
                Ok(Some(next)) => next,
                Ok(None) => {
                    break Ok(Commit { version: before.version, attempts: 1, ..self.draft.report.clone() });
                }
                Err(error) => break Err(error),
            };
            if let Err(error) = Monitor::begin_commit() {
                break Err(error);
            }
            let staged: BTreeSet<_> = self.staging.release().into_iter().collect();
            let sizes: HashMap<_, _> = record
                .files()
                .into_iter()
                .filter(|(path, _)| staged.contains(*path) || self.draft.handed_in.is_some())
                .map(|(path, size)| (path.clone(), size))
                .collect();
            record.bytes = sizes.values().sum();
            let record = Arc::new(record);
            match log::append(self.store(), &record).await {
                Race::Won(record_bytes) => {
                    log::announce(self.store(), &after).await;
                    *lock(&self.latest) = Some(Arc::new(after));
                    self.staging
                        .reclaim(staged.into_iter().filter(|path| !sizes.contains_key(path)).collect());
                    let bytes_written = record.bytes + record_bytes as u64;
                    break Ok(Commit {
                        version: record.version,
                        bytes_written,
                        attempts: 1,
                        ..self.draft.report.clone()
                    });
                }
                Race::Unknown(error) => return Err(error),
                Race::Refused(error) => {
                    self.staging.reclaim(staged.into_iter().collect());
                    break Err(error);
                }
                Race::Lost => {
                    Monitor::resume();
                    self.staging.reclaim(staged.into_iter().collect());
                    back_off(self.store(), lost_races / 4).await;
                    lost_races += 1;
                    match self.catch_up(&before).await {
                        Ok(newest) => before = newest,
                        Err(error) => break Err(error),
                    }
                }
            }
        };
        self.staging.discard().await;
        // Running an overwrite again would replace rows that its author never saw.
        outcome.map_err(|error| if self.draft.overwritten.is_empty() { error } else { error.for_good() })
    }

    /// The record that would follow `before` and the version that it makes, if it changes anything.
    fn record_after(&self, before: &Arc<State>) -> Result<Option<(Record, State)>> {
        let (version, draft) = (before.next_version(), &self.draft);
        let (mut after, mut folds) = (State::clone(before), Vec::new());
        let (actions, planned_folds) = rebase::onto(&self.base(), before, draft);
        let outdated = |error: Error| {
            Error::conflict(format!("another writer changed table {:?} first: {error}", draft.state.name))
        };
        let mut applied = Vec::with_capacity(actions.len());
        for action in actions {
            // A row that another writer deleted needs no update.
            if !matches!(&action, Action::AddLayers { segment, .. } if after.segment(*segment)?.is_none()) {
                after.apply(&action, version).map_err(outdated)?;
                applied.push(action);
            }
        }
        for fold in planned_folds {
            if after.locate(&fold)?.is_some() {
                after.fold(&fold)?;
                folds.push(fold);
            }
        }
        if applied.is_empty() && folds.is_empty() && self.request.is_none() {
            return Ok(None);
        }
        let operation = match (&draft.statement, draft.operations.as_slice()) {
            (Some((operation, _)), _) => operation,
            (None, [first, rest @ ..]) if rest.iter().all(|other| other == first) => *first,
            (None, _) => "TRANSACTION",
        };
        let expires = applied.iter().any(|action| matches!(action, Action::Expire(_)));
        let reads = lock(&self.reads);
        let inputs: BTreeSet<_> = reads.iter().flat_map(|read| &read.fields).copied().collect();
        let record = Record {
            version,
            txn: self.store().new_id(),
            table_id: after.table_id.clone(),
            time: self.store().storage.now().max(before.time + 1),
            checkpoint: if version > 0 && (expires || log::checkpoint_due(before)) {
                version
            } else {
                before.checkpoint
            },
            operation: operation.into(),
            statement: draft.statement.as_ref().map(|(_, text)| text.clone()),
            request: self.request.clone(),
            // An overwrite depends on which rows there were.
            read: !reads.is_empty() || !draft.overwritten.is_empty(),
            inputs: inputs.into_iter().collect(),
            columns: draft.report.columns.clone(),
            rows: draft.report.rows_changed,
            bytes: 0,
            actions: applied,
            folds,
        };
        after.stamp(&record);
        Ok(Some((record, after)))
    }

    /// Reads the versions that won the race, checks each, and returns the newest.
    async fn catch_up(&mut self, before: &State) -> Result<Arc<State>> {
        let (mut state, base, reads) = (before.clone(), self.base(), lock(&self.reads).clone());
        let mut verdict = Ok(());
        loop {
            let version = state.next_version();
            let Some(stored) = log::read_entry(self.store(), version).await? else { break };
            let Entry::Commit(winner) = &stored.entry else {
                // Our own request may be among the commits that can no longer be read.
                let latest = log::latest(self.store(), None)
                    .await?
                    .filter(|latest| self.already_committed(latest).is_some());
                return latest.ok_or_else(|| base.vacuumed());
            };
            verdict = verdict.and_then(|()| conflict::check(&base, &mut self.draft, &reads, &state, winner));
            stored.apply_to(&mut state, self.store(), version)?;
        }
        if self.already_committed(&state).is_none() {
            verdict?;
            if let Some(feature) = state.writer_features.first() {
                return Err(Error::conflict(format!("another writer began to use the feature {feature:?}")));
            }
        }
        Ok(Arc::new(state))
    }
}
