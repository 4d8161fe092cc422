//! Reading files as people save them.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use parquet::data_type::{Int96, Int96Type};

use crate::sandbox::Sandbox;

const CLEAN: &str = "id,name,price,day,ok\n1,Zoë,1234.5,2024-03-01,true\n2,\"a,b\",,2024-03-15,false\n";

#[track_caller]
fn imported(contents: impl AsRef<[u8]>, options: &[&str]) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", contents);
    sandbox.ok(&[&["import", "db", "t", "in.csv"], options].concat());
    sandbox.rows("t")
}

#[track_caller]
fn refused(contents: impl AsRef<[u8]>, parts: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", contents);
    sandbox.fails(&["import", "new/db", "t", "in.csv"], &[&["in.csv"], parts].concat());
    assert_eq!(sandbox.names(), ["in.csv"]);
}

/// Longer than the rows that types are guessed from.
fn many_integers(last: &str) -> String {
    format!("n,pad\n{}{last},x\n", format!("7,{}\n", "x".repeat(100)).repeat(25_000))
}

#[test]
fn files_as_people_save_them_give_the_clean_table() {
    let clean = imported(CLEAN, &[]);
    assert!(clean.starts_with(r#"{"id":1,"name":"Zoë","price":1234.5,"day":"2024-03-01","ok":true}"#));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r").trim_end().into(),
        format!("Sales report\n\n{CLEAN},,,,\n  \n"),
        format!("Report,,,,\nMade on,2024-01-01,,,\n{CLEAN}"),
        CLEAN.replace('\n', ",\n"),
        " id ; name ;price;day;ok\n1;Zoë;1.234,5;01.03.2024;TRUE\n2;a,b;N/A;15.03.2024;False\n".into(),
        "id\tname\tprice\tday\tok\n1\tZoë\t1,234.5\t3/1/2024\ttrue\n2\ta,b\tNULL\t3/15/2024\tfalse\n".into(),
        "id, name, price, day, ok\n1, Zoë, 1234.5, 1 Mar 2024, true\n2, \"a,b\", NA, \"March 15, 2024\", false\n".into(),
    ];
    let others = [
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
        zstd::encode_all(CLEAN.as_bytes(), 0).unwrap(),
    ];
    for contents in texts.map(String::into_bytes).into_iter().chain(others) {
        assert_eq!(imported(&contents, &[]), clean, "{}", String::from_utf8_lossy(&contents));
    }
}

#[test]
fn codes_stay_text_and_na_is_null_only_where_it_cannot_be_text() {
    let file = "zip,card,n,country\n01234,123456789012345678901,NA,NA\n98765,1,2,DE\n";
    let first = r#"{"zip":"01234","card":"123456789012345678901","n":null,"country":"NA"}"#;
    assert_eq!(imported(file, &[]).lines().next(), Some(first));
    assert!(imported(file, &["--null", "NA"]).contains(r#""country":null"#));
    assert!(imported("n\n5\n", &["--types", "N=STRING"]).contains(r#""5""#));
}

#[test]
fn a_late_fraction_or_word_changes_the_type_of_the_whole_column() {
    assert!(imported(many_integers("0.5"), &[]).starts_with(r#"{"n":7.0,"#));
    let sandbox = Sandbox::new();
    let output = sandbox.run(&["import", "db", "t", "-"], many_integers("oops").as_bytes());
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("line 25002: column \"n\" is text because of \"oops\"")
    );
    assert_eq!(sandbox.sql("SELECT count(*) AS c, max(n) AS m FROM t"), "c,m\n25001,oops\n");
    assert_eq!(sandbox.path("db/t/base").read_dir().unwrap().count(), 1);
}

#[test]
fn quoted_line_ends_survive_being_cut_into_chunks() {
    let sandbox = Sandbox::new();
    let cell = format!("{}\r\n1,\"x\",\n", "é".repeat(40));
    let rows = (0..30_000).map(|row| format!("{row},\"{}\",5\" nail\r\n", cell.replace('"', "\"\"")));
    sandbox.write("in.csv", format!("id,text,size\r\n{}", rows.collect::<String>()));
    sandbox.ok(&["import", "db", "t", "in.csv"]);
    let query = format!(
        "SELECT count(*) AS c FROM t WHERE text = '{cell}' AND size = '5\" nail' AND id = CAST(_rowid % 4294967296 AS BIGINT)"
    );
    assert_eq!(sandbox.sql(&query), "c\n30000\n");
}

#[test]
fn a_doubt_names_its_place_and_the_option_that_settles_it() {
    let dates = "id,day\n1,01/01/2024\n2,01/02/2024\n";
    refused(dates, &["line 3", "\"day\"", "--date-order"]);
    assert!(imported(dates, &["--date-order", "dmy"]).contains("2024-02-01"));
    assert!(imported(dates, &["--date-order", "mdy"]).contains("2024-01-02"));

    refused("a;b\nx;1.234\n", &["line 2", "\"b\"", "--decimal"]);
    assert!(imported("a;b\nx;1.234\n", &["--decimal", ","]).contains("1234"));
    assert!(imported("a;b\n0.5;1.234\n", &[]).contains("1.234"));

    refused("a,b\n1,2\n3\n", &["line 3", "\"b\"", "--ragged"]);
    refused("a,b\n1,2,3\n4,5,6\n", &["line 2", "column 3", "--ragged"]);
    refused("a,b\nx,y,z\nu,v,w\n", &["line 2", "column 3", "--ragged"]);
    refused("name\nSmith, John\nDoe, Jane\n", &["line 2", "--skip"]);
    assert!(imported("a,b\n1,2\n3\n", &["--ragged"]).contains(r#"{"a":3,"b":null}"#));

    refused("a,A\n1,2\n", &["line 1", "columns 1 and 2", "--names"]);
    assert_eq!(imported("a,A\n1,2\n", &["--names", "x,y"]), "{\"x\":1,\"y\":2}\n");

    refused(b"a\nx\nZo\xeb\n", &["line 3", "--encoding"]);
    assert!(imported(b"a\nZo\xeb\n", &["--encoding", "windows-1252"]).contains("Zoë"));

    refused("a,b\n1,2\n3,\"x\n4,y\n", &["line 3", "--quote"]);
}

#[test]
fn an_import_that_fails_late_leaves_nothing() {
    refused(many_integers("1,2"), &["line 25002"]);
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", many_integers("oops"));
    sandbox.sql("CREATE TABLE t (n INT, pad STRING)");
    sandbox.fails(&["import", "db", "t", "in.csv", "--mode", "append"], &["line 25002", "\"n\"", "oops"]);
    assert!(!sandbox.path("db/t/base").exists());
}

#[test]
fn an_append_matches_names_and_takes_the_types_of_the_table() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id INT, code STRING, price DECIMAL(20, 2))");
    sandbox.write("a.csv", "PRICE;Code;ID\n123456789012345678,91;5;007\n");
    sandbox.write("b.csv", "id;price;code\n8;1,5;6\n");
    sandbox.ok(&["import", "db", "t", "a.csv", "b.csv", "--mode", "append"]);
    assert_eq!(sandbox.sql("SELECT * FROM t"), "id,code,price\n7,5,123456789012345678.91\n8,6,1.50\n");
    sandbox.write("c.jsonl", r#"{"id": 1.5, "code": "x", "price": 1}"#);
    sandbox.fails(&["import", "db", "t", "c.jsonl", "--mode", "append"], &["1.5"]);
}

#[test]
fn json_has_every_key_of_any_row() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", "{\"z\":1,\"a\":{\"x\":[1]}}\n\n{\"z\":2.5,\"late\":\"v\"}\n");
    sandbox.write("b.json", "[\n {\"z\": 3},\n {\"z\": 4}\n]");
    sandbox.ok(&["import", "db", "t", "a.jsonl", "b.json"]);
    assert!(sandbox.rows("t").starts_with("{\"z\":1.0,\"a\":{\"x\":[1]},\"late\":null}\n"));
    assert_eq!(sandbox.sql("SELECT sum(z) AS s FROM read_json('b.json')"), "s\n7\n");
    sandbox.write("bad.jsonl", "{\"a\":1}\n{\"a\":[1]}\n");
    sandbox.fails(&["import", "db", "u", "bad.jsonl"], &["bad.jsonl", "line 2"]);
}

#[test]
fn a_pattern_joins_the_columns_of_its_files() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE a AS SELECT CAST(1 AS INT) AS x, 'p' AS y; CREATE TABLE b AS SELECT 5000000000 AS X",
    );
    sandbox.write("dir/_SUCCESS", "");
    sandbox.ok(&["export", "db", "a", "dir/a.parquet"]);
    sandbox.ok(&["export", "db", "b", "dir/b.parquet"]);
    assert_eq!(sandbox.sql("SELECT * FROM 'dir/*'"), "x,y\n1,p\n5000000000,\n");
    sandbox.fails(&["sql", "db", "SELECT * FROM 'dir/*.csv'"], &["no file matches"]);
}

#[test]
fn arrow_files_and_streams_come_through_a_pipe() {
    let batch =
        RecordBatch::try_from_iter([("x", Arc::new(Int32Array::from(vec![4, 5])) as ArrayRef)]).unwrap();
    let mut file = arrow::ipc::writer::FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut stream = arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    file.write(&batch).and(stream.write(&batch)).unwrap();
    for bytes in [file.into_inner().unwrap(), stream.into_inner().unwrap()] {
        let sandbox = Sandbox::new();
        sandbox.run(&["import", "db", "t", "-"], &bytes);
        assert_eq!(sandbox.sql("SELECT * FROM t"), "x\n4\n5\n");
    }
}

#[test]
fn a_spark_timestamp_in_the_year_9999_does_not_wrap() {
    let sandbox = Sandbox::new();
    let schema = parquet::schema::parser::parse_message_type("message m { required int96 at; }").unwrap();
    let file = std::fs::File::create(sandbox.path("spark.parquet")).unwrap();
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(file, schema.into(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian_day = 5_373_484;
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, julian_day])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    sandbox.ok(&["import", "db", "t", "spark.parquet"]);
    assert_eq!(sandbox.sql("SELECT * FROM t"), "at\n9999-12-31T00:00:00\n");
}

#[test]
fn json_rounds_no_integer() {
    let json = |text: &str| imported(text, &["--format", "json"]).replace('\n', " ");
    assert_eq!(json(r#"{"a":9007199254740993} {"a":1}"#), r#"{"a":9007199254740993} {"a":1} "#);
    assert_eq!(json(r#"{"a":9007199254740992} {"a":1.5}"#).split(' ').nth(1), Some(r#"{"a":1.5}"#));
    assert_eq!(json(r#"{"a":[1.5,-9007199254740993]}"#), r#"{"a":["1.5","-9007199254740993"]} "#);
    assert_eq!(
        json(r#"{"q":"\"","a":123456789012345678901,"b":-9223372036854775809,"c":0.50000000000000000000}"#),
        r#"{"q":"\"","a":"123456789012345678901","b":"-9223372036854775809","c":0.5} "#
    );

    let sandbox = Sandbox::new();
    sandbox.write("1.jsonl", r#"{"a":9007199254740993}"#);
    sandbox.write("2.jsonl", r#"{"a":1.5}"#);
    assert_eq!(
        sandbox.lines("CREATE TABLE t (a BIGINT); SELECT a FROM '*.jsonl'"),
        ["9007199254740993", "1.5"]
    );
    sandbox.fails(&["import", "db", "t", "*.jsonl", "--mode", "append"], &["\"a\"", "1.5"]);
    sandbox.fails(&["import", "db", "u", "2.jsonl", "--types", "a=BIGINT"], &["\"a\"", "1.5"]);
}

#[test]
fn json_that_is_cut_short_is_refused() {
    for end in ["{", r#"{"a":{}"#, r#"[{"a":2}"#, "tru", r#""a}"#] {
        let sandbox = Sandbox::new();
        sandbox.write("in.jsonl", format!("{{\"b\":1}}\n{end}"));
        sandbox.fails(&["import", "db", "t", "in.jsonl"], &["in.jsonl"]);
    }
}

#[test]
fn an_option_of_another_format_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", r#"{"a":5,"b":1,"c":2}"#);
    sandbox.fails(&["import", "db", "t", "in.jsonl", "--null", "5"], &["null_text", "only for CSV"]);
    sandbox.ok(&["import", "db", "t", "in.jsonl", "--encoding", "utf-8", "--partition-by", "a,b"]);
    assert_eq!(sandbox.lines("SELECT operation FROM history('t')"), ["CREATE"]);
    sandbox.ok(&["export", "db", "t", "t.parquet"]);
    for [option, value] in [["--delimiter", ";"], ["--skip", "1"], ["--encoding", "utf-8"]] {
        sandbox.fails(&["import", "db", "u", "t.parquet", option, value], &[&option[2..], "only for CSV"]);
    }
}
