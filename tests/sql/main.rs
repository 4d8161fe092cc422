//! SQL, end to end.

mod scripts;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use tarsia_sql::Session;

/// The result of the last statement, as text.
async fn rows(session: &Session, sql: &str) -> tarsia::Result<Vec<Vec<String>>> {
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
