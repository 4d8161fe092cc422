//! Running statements, by lowering each to calls on the engine.

mod alter;
mod change;
mod create;
mod definition;
mod dry_run;
mod explain;
mod insert;
mod optimize;
mod rows;
mod show;
mod transact;
mod write;

use std::time::Duration;

pub use dry_run::DryRun;
use tarsia::{Error, ErrorKind, Result, Vacuumed};

use crate::bind::Binder;
use crate::session::Temporary;
use crate::syntax::{Kind, Statement, Write};
use crate::transaction::Job;
use crate::{DEFAULT_RETENTION, Output, Session, reports};

impl Binder<'_> {
    pub async fn execute(&self, statement: &Statement) -> Result<Output> {
        let session = self.session;
        if !matches!(statement.kind, Kind::Write(..) | Kind::Commit) {
            session.forbid_replay();
        }
        Ok(match &statement.kind {
            Kind::Query(query) => Output::Rows(Box::new(self.query(query.clone()).await?)),
            Kind::Write(table, write) => {
                let (write, text, parameters) =
                    (Write::clone(write), statement.text.clone(), self.parameters.clone());
                Output::Written(
                    session
                        .write(
                            Job { table: table.clone(), write, text, parameters, data: Default::default() },
                            None,
                        )
                        .await?,
                )
            }
            Kind::Explain { analyze, inner } => self.explain(inner, *analyze).await?,
            Kind::Create(create) => self.create(create, &statement.text, true).await?,
            Kind::CreateView { name, query, replace } => {
                self.bind(query.clone()).await?;
                session
                    .add_temporary(name, Temporary::View(query.clone()), *replace)
                    .map(|()| Output::Done)?
            }
            Kind::Drop { name, is_view, if_exists } => match self.drop(name, *is_view).await {
                Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => Output::Done,
                dropped => dropped?,
            },
            Kind::Vacuum { table, retain_hours, dry_run } => {
                let retain = retain_hours.map_or(DEFAULT_RETENTION, |hours| {
                    Duration::try_from_secs_f64(hours * 3600.0).unwrap_or(Duration::MAX)
                });
                Output::batch(reports::vacuumed(&session.vacuum(table, retain, *dry_run).await?)?)?
            }
            Kind::Show(what) => Output::batch(self.show(what).await?)?,
            Kind::Set { name, value } => session.set(name, value).map(|()| Output::Done)?,
            Kind::Begin => session.begin().map(|()| Output::Done)?,
            Kind::Commit | Kind::Rollback => session
                .end(matches!(statement.kind, Kind::Commit))
                .await?
                .map_or(Output::Done, Output::Written),
        })
    }

    async fn drop(&self, name: &str, is_view: bool) -> Result<Output> {
        match (self.session.temporary(name), is_view) {
            (Some(Temporary::View(_) | Temporary::Data(_)), true) | (Some(Temporary::Data(_)), false) => {}
            (Some(Temporary::Table), false) => drop(self.session.scratch().drop_table(name).await?),
            (None, false) => {
                self.session.refuse_in_transaction("DROP TABLE")?;
                if self.session.local().settings.request_id.is_some() {
                    return Err(Error::unsupported(
                        "DROP TABLE cannot take a request id, since it makes the table forget them: use CREATE OR REPLACE, or set the id afterwards",
                    ));
                }
                return self.session.database().drop_table(name).await.map(Output::Written);
            }
            (None, true) => return Err(Error::not_found(format!("there is no view {name:?}"))),
            (Some(_), _) => {
                return Err(Error::invalid(format!(
                    "{name:?} is not a {}",
                    if is_view { "view" } else { "table" }
                )));
            }
        }
        self.session.remove_temporary(name);
        Ok(Output::Done)
    }
}

impl Session {
    pub(crate) async fn vacuum(&self, table: &str, retain: Duration, dry_run: bool) -> Result<Vacuumed> {
        self.refuse_in_transaction("VACUUM")?;
        let table = self.handle(table)?;
        if dry_run { table.vacuum_dry_run(retain).await } else { table.vacuum(retain).await }
    }
}
