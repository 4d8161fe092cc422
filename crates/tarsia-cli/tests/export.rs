//! Writing tables to files.

use crate::sandbox::Sandbox;

const COLUMNS: &str = "(id BIGINT, s STRING, x DOUBLE, d DATE, at TIMESTAMP, tz TIMESTAMPTZ, ok BOOLEAN)";
const ROWS: &str = r#"
    (1, '', 0.1, '2024-02-29', '2024-01-01 10:00:00.123456', '2024-01-01 10:00:00Z', true),
    (2, NULL, CAST('NaN' AS DOUBLE), NULL, NULL, NULL, false),
    (NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (-9223372036854775807, ' a,"b"
c ', 1e300, '0001-01-01', '9999-12-31 23:59:59', NULL, NULL),
    (4, 'NA', CAST('-inf' AS DOUBLE), NULL, NULL, NULL, NULL)"#;

#[test]
fn export_then_import_gives_the_same_values() {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t {COLUMNS}; INSERT INTO t VALUES {ROWS}; UPDATE t SET x = 2 WHERE id = 1"
    ));
    sandbox.sql(
        "CREATE TABLE one (s STRING); INSERT INTO one VALUES ('a;b'), (NULL), (''), (' '), (chr(92) || 'N')",
    );
    for table in ["t", "one"] {
        for end in ["parquet", "csv", "tsv", "jsonl", "csv.gz", "jsonl.zst"] {
            let file = format!("{table}.{end}");
            sandbox.ok(&["export", "db", table, &file]);
            sandbox.ok(&["import", "db", &file, &file]);
            assert_eq!(sandbox.rows(&file), sandbox.rows(table), "{file}");
        }
        let piped = sandbox.ok(&["export", "db", table, "-"]);
        assert_eq!(piped, std::fs::read_to_string(sandbox.path(&format!("{table}.csv"))).unwrap());
    }
}

#[test]
fn types_that_text_cannot_show_come_back_in_a_table_that_has_them() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (code STRING, price DECIMAL(30, 2), v FLOAT[2], tags STRING[], b BYTEA, p STRUCT<x INT>);
         INSERT INTO t VALUES ('12', 1234567890123456789012.34, [1.5, 2], ['a,\"', NULL], X'00ff', {'x': 1}),
                              ('7', NULL, NULL, [], X'', NULL)",
    );
    let before = sandbox.rows("t");
    for file in ["out.csv", "out.jsonl"] {
        sandbox.ok(&["export", "db", "t", file]);
        sandbox.ok(&["import", "db", "t", file, "--mode", "overwrite"]);
        assert_eq!(sandbox.rows("t"), before, "{file}");
    }
}

#[test]
fn a_version_columns_and_rows_can_be_chosen() {
    let sandbox = Sandbox::new();
    sandbox
        .sql("CREATE TABLE t AS SELECT * FROM (VALUES (1, 'a'), (2, 'b')) v(id, s); UPDATE t SET s = 'new'");
    let chosen = ["export", "db", "t", "-", "--columns", "s", "--where", "id = 2"];
    assert_eq!(sandbox.ok(&chosen), "s\nnew\n");
    assert_eq!(sandbox.ok(&[&chosen[..], &["--version", "0"]].concat()), "s\nb\n");
}

#[test]
fn a_failed_export_keeps_the_old_file() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t AS SELECT repeat('x', 40000) AS s");
    sandbox.write("out.xlsx", "old");
    sandbox.fails(&["export", "db", "t", "out.xlsx"], &["row 1", "\"s\""]);
    assert_eq!(std::fs::read(sandbox.path("out.xlsx")).unwrap(), b"old");
    assert_eq!(sandbox.names(), ["db", "out.xlsx"]);
}

#[test]
fn text_in_a_workbook_is_never_a_formula() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t AS SELECT '=1+1' AS s, 1234567890123456789 AS long, 42 AS n");
    sandbox.ok(&["export", "db", "t", "out.xlsx"]);
    // A zip entry's data follows its name.
    let (zip, name) = (std::fs::read(sandbox.path("out.xlsx")).unwrap(), b"xl/worksheets/sheet1.xml");
    let start = zip.windows(name.len()).position(|window| window == name).unwrap() + name.len();
    let sheet = std::io::read_to_string(flate2::read::DeflateDecoder::new(&zip[start..])).unwrap();
    for part in ["<t>=1+1</t>", "<t>1234567890123456789</t>", "<v>42</v>"] {
        assert!(sheet.contains(part), "{sheet}");
    }
    assert!(!sheet.contains("<f>"));
}
