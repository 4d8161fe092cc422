//! The operations, one to a module. Each adds methods to [`Transaction`].

mod alter;
mod append;
pub(crate) mod backfill;
mod cells;
pub(crate) mod change;
mod create;
mod delete;
mod derive;
pub(crate) mod fold;
mod held;
mod overwrite;
mod partitions;
mod relocate;
mod reorder;
mod restore;
mod rewrite;
mod segments;
mod translate;
mod update;
pub(crate) mod vacuum;
pub(crate) mod worker;

pub use alter::NewColumn;
pub use backfill::Backfill;
pub use change::Change;
pub use create::TableSpec;
pub use derive::Generation;
pub use overwrite::Overwrite;
pub use rewrite::{Optimize, Sorter};
pub use translate::Translator;
pub use update::NewValue;

use crate::{Commit, Result, Transaction};

impl Transaction {
    /// Makes the changes one new version, durably. With no changes it makes none.
    ///
    /// Fails with [`Conflict`](crate::ErrorKind::Conflict) if another writer changed what this
    /// transaction depends on. [`Table::transact`](crate::Table::transact) then runs the work again.
    pub async fn commit(mut self) -> Result<Commit> {
        if let Err(error) = self.fold_deep_stacks().await {
            let snapshot = self.snapshot();
            self.abort().await;
            return snapshot.explain(error).await;
        }
        self.publish().await
    }
}
