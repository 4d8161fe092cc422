//! Opening a session, and running SQL in it.

use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use tarsia::{Database, Result};

use crate::bind::Binder;
use crate::bind::generated::SqlCompiler;
use crate::stack::roomy;
use crate::syntax::{self, Statement};
use crate::{Output, Parameters, Session};

impl Session {
    /// A session with default settings.
    pub fn new(database: Database) -> Self {
        Self::with_compiler(database, Arc::new(SqlCompiler))
    }

    /// Parses a script of statements, separated by semicolons.
    pub fn parse(script: &str) -> Result<Vec<Statement>> {
        syntax::parse_script(script)
    }

    /// Runs a script, and returns the output of its last statement.
    pub async fn sql(&self, script: &str) -> Result<Output> {
        self.sql_with(script, &Parameters::new()).await
    }

    /// Runs a script with values for its parameters. Nothing runs unless all of it parses.
    pub async fn sql_with(&self, script: &str, parameters: &Parameters) -> Result<Output> {
        let mut output = Output::Done;
        for statement in Self::parse(script)? {
            if let Output::Rows(unread) = &output {
                // Its errors stop the script like any other statement's.
                unread.stream().await?.1.try_for_each(|_| async { Ok(()) }).await?;
            }
            output = self.execute(&statement, parameters).await?;
        }
        Ok(output)
    }

    /// Runs one statement.
    pub fn execute<'a>(
        &'a self,
        statement: &'a Statement,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(roomy(async move { Binder::new(self, parameters).execute(statement).await }))
    }
}
