//! Runs the SQL scripts in `sql/scripts/` on any storage.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tarsia::store::Storage;
use tarsia::{Database, Options};
use tarsia_sql::Session;

#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub tiny: bool,
    /// Nothing that was read before is used for the next statement.
    pub reopen: bool,
    pub maintain: bool,
}

struct Connection {
    setup: Setup,
    storage: Arc<dyn Storage>,
    options: Options,
    session: Session,
    /// What a new session has to run to be like the old one. `None` if it cannot be.
    settings: Option<Vec<String>>,
    statements: usize,
}

impl Connection {
    fn new(setup: Setup, storage: Arc<dyn Storage>, options: Options) -> Self {
        let session = Session::new(Database::new(storage.clone()).with_options(options.clone()));
        Self { setup, storage, options, session, settings: Some(Vec::new()), statements: 0 }
    }

    async fn after(&mut self, sql: &str) -> tarsia::Result<()> {
        self.statements += 1;
        if sql.contains("TEMPORARY") {
            self.settings = None;
        } else if sql.starts_with("SET ") {
            self.settings.iter_mut().for_each(|settings| settings.push(sql.into()));
        }
        if self.session.in_transaction() {
            return Ok(());
        }
        if let (Some(settings), true) = (&self.settings, self.setup.reopen) {
            self.session = Self::new(self.setup, self.storage.clone(), self.options.clone()).session;
            self.session.sql(&settings.join(";")).await?;
        }
        if self.setup.maintain {
            let janitor = Self::new(self.setup, self.storage.clone(), self.options.clone()).session;
            for table in janitor.table_names().await? {
                let (table, how) =
                    (tarsia_sql::quote_name(&table), ["", "COLUMNS", "FULL"][self.statements % 3]);
                janitor.sql(&format!("OPTIMIZE {table} {how}; VACUUM {table} RETAIN 0 HOURS")).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = tarsia::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> tarsia::Result<DBOutput<DefaultColumnType>> {
        let rows = rows(&self.session, sql).await;
        self.after(sql).await.unwrap_or_else(|error| panic!("after {sql}: {error}"));
        Ok(DBOutput::Rows { types: Vec::new(), rows: rows? })
    }

    async fn shutdown(&mut self) {}
}

pub fn scripts() -> Vec<PathBuf> {
    let entries = |folder: &Path| {
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    let mut scripts: Vec<_> = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("sql/scripts"))
        .iter()
        .flat_map(|folder| entries(folder))
        .collect();
    scripts.sort();
    scripts
}

/// `storage` gives an empty one for each script's number.
pub async fn run_all(setup: Setup, storage: impl Fn(usize) -> Arc<dyn Storage>) {
    let (mut failures, mut ran) = (Vec::new(), 0);
    for (number, path) in scripts().iter().enumerate() {
        let text = std::fs::read_to_string(path).unwrap();
        if setup.maintain && text.contains("# Names versions or files.") | text.contains("VERSION AS OF") {
            continue;
        }
        // A script with many rows gets many segments too, but not one for every other row.
        let (segment_rows, group_rows, write_buffer_bytes) =
            if text.contains("generate_series") { (9973, 1000, 200_000) } else { (2, 1, 1) };
        let options = if setup.tiny {
            Options { segment_rows, group_rows, write_buffer_bytes }
        } else {
            Options::default()
        };
        let storage = storage(number);
        let mut runner =
            Runner::new(|| async { Ok(Connection::new(setup, storage.clone(), options.clone())) });
        failures
            .extend(runner.run_file_async(path).await.err().map(|error| error.display(false).to_string()));
        ran += 1;
    }
    assert!(ran > 0 && failures.is_empty(), "{}", failures.join("\n\n"));
}

/// The result of the last statement, as text.
pub async fn rows(session: &Session, sql: &str) -> tarsia::Result<Vec<Vec<String>>> {
    let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("NULL"));
    for batch in session.sql(sql).await?.collect().await? {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let text = |text: String| if text.is_empty() { "(empty)".into() } else { text };
        rows.extend(
            (0..batch.num_rows()).map(|row| {
                columns.iter().map(|column| text(column.value(row).to_string())).collect::<Vec<_>>()
            }),
        );
    }
    Ok(rows)
}

/// Runs a script that has to succeed. Each row of its result is its cells, separated by spaces.
pub async fn lines(session: &Session, sql: &str) -> Vec<String> {
    let rows = rows(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    rows.iter().map(|row| row.join(" ")).collect()
}
