//! Parquet files of other writers, made into tables where they lie.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, ListArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Int32Type};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use parquet::file::writer::SerializedFileWriter;
use tarsia::object_store::memory::InMemory;
use tarsia::store::{Disk, Objects, Put, Storage};
use tarsia::{Database, ErrorKind, Filter, NewColumn, Optimize, Scan, Table, TableSpec, col};
use tarsia_tests::intercept::{Call, Intercepted, Recorder};

use crate::support::{batch, cast, column, commit, constant, cut, ints, shown, texts};

/// The database `db` and the folder `raw`, side by side.
struct Place {
    folder: tempfile::TempDir,
    db: Database,
    calls: Arc<Recorder>,
}

impl Place {
    fn new() -> Self {
        let (folder, calls) = (tempfile::tempdir().unwrap(), Arc::new(Recorder::default()));
        let inner = Arc::new(Disk::new(folder.path().join("db")).unwrap());
        let db = Database::new(Arc::new(Intercepted { inner, hook: calls.clone() }));
        Self { folder, db: db.with_options(cut(1 << 20, 700)), calls }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    async fn adopt(&self, name: &str) -> tarsia::Result<Table> {
        self.db.adopt("t", self.path(name).to_str().unwrap()).await?;
        self.db.table("t").await
    }

    async fn refuses(&self, name: &str, parts: &[&str]) {
        let error = self.adopt(name).await.unwrap_err().to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

fn parquet_with(rows: &RecordBatch, properties: Option<WriterProperties>) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), properties).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

fn parquet<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    parquet_with(&batch(columns), None)
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

async fn scan(table: &Table) -> Scan {
    table.snapshot().await.unwrap().scan()
}

fn mixed(rows: i32) -> RecordBatch {
    let text: StringArray = (0..rows).map(|row| (row % 5 > 0).then(|| format!("v{}", row % 300))).collect();
    let items = |row: i32| (0..row % 11).map(move |item| (item != 3).then_some(row + item));
    let list = (0..rows).map(|row| (row % 7 > 0).then(|| items(row)));
    let list: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(list));
    let (id, text) = (ints(0..rows.into()), Arc::new(text) as ArrayRef);
    let nested = Arc::new(StructArray::from(batch([("text", text.clone()), ("list", list.clone())])));
    batch([("id", id), ("text", text), ("list", list), ("nested", nested)])
}

#[tokio::test]
async fn every_codec_and_layout_reads_back() {
    use Compression::*;
    let (gzip, brotli, zstd) = Default::default();
    let rows = mixed(3000);
    for (case, codec) in
        [UNCOMPRESSED, SNAPPY, GZIP(gzip), BROTLI(brotli), LZ4, ZSTD(zstd), LZ4_RAW].into_iter().enumerate()
    {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let properties = WriterProperties::builder()
                .set_compression(codec)
                .set_writer_version(version)
                .set_dictionary_enabled(case % 2 == 0)
                .set_dictionary_page_size_limit(2000)
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(case > 0)
                .set_max_row_group_row_count(Some(1100 + 500 * case))
                .set_write_batch_size(90)
                .set_data_page_size_limit(1000);
            let place = Place::new();
            place.write("one", parquet_with(&rows, Some(properties.build())));
            let table = place.adopt("one").await.unwrap();
            for (field, values) in rows.schema().fields().iter().zip(rows.columns()) {
                let (name, all) = (field.name(), shown(values));
                assert_eq!(column(scan(&table).await, name).await, all, "{codec} {version:?} {name}");
                let few =
                    scan(&table).await.filter(col("id").eq(5).or(col("id").eq(690)).or(col("id").gt(2997)));
                assert_eq!(column(few, name).await, [5, 690, 2998, 2999].map(|row| all[row].clone()));
            }
            assert_eq!(table.verify().await.unwrap().problems, [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_big_row_group_is_not_read_again_for_each_batch() {
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_write_batch_size(100)
        .set_data_page_row_count_limit(200);
    let (place, bytes) = (Place::new(), parquet_with(&mixed(20_000), Some(properties.build())));
    place.write("one", &bytes);
    let table = place.adopt("one").await.unwrap();
    place.calls.take();
    scan(&table).await.collect().await.unwrap();
    let read = |(call, _): (Call, String)| if let Call::Read { bytes } = call { bytes } else { 0 };
    assert!(place.calls.take().into_iter().map(read).sum::<u64>() < 2 * bytes.len() as u64);
}

#[tokio::test]
async fn hive_folders_become_partitions() {
    let place = Place::new();
    place.write("raw/day=2024-03-01/n=7/code=007/a", parquet([("id", ints([1]))]));
    place.write("raw/day=2024-03-01/n=7/code=007/empty", parquet([("id", ints([]))]));
    place.write("raw/day=2024-03-02/n=-1/code=a%2Fb+c%/b", parquet([("id", ints([2, 3]))]));
    place.write("raw/day=__HIVE_DEFAULT_PARTITION__/n=0/code=1/c", parquet([("id", ints([4]))]));
    for litter in ["_SUCCESS", ".hidden", "_temporary/0/part", "day=2024-03-01/a.crc"] {
        place.write(&format!("raw/{litter}"), "litter");
    }
    let table = place.adopt("raw").await.unwrap();
    let snapshot = table.snapshot().await.unwrap();
    let types: Vec<_> = snapshot.schema().fields().iter().map(|field| field.data_type().clone()).collect();
    assert_eq!(types, [DataType::Int64, DataType::Date32, DataType::Int64, DataType::Utf8]);
    assert_eq!((snapshot.partition_by().len(), snapshot.segments()), (3, 3));
    assert_eq!(column(snapshot.scan(), "day").await, ["2024-03-01", "2024-03-02", "2024-03-02", "NULL"]);
    assert_eq!(column(snapshot.scan(), "code").await, ["007", "a/b+c%", "a/b+c%", "1"]);
    assert_eq!(column(snapshot.scan().filter(col("n").eq(-1)), "id").await, ["2", "3"]);

    place.write("raw/stray", parquet([("id", ints([5]))]));
    place.refuses("raw", &["raw/stray", "key=value"]).await;
}

#[tokio::test]
async fn schemas_may_differ_in_order_case_presence_and_width() {
    let place = Place::new();
    place.write("raw/a", parquet([("id", cast(&ints([1]), &DataType::Int16)), ("name", texts(&["x"]))]));
    place.write("raw/b", parquet([("extra", ints([9])), ("ID", ints([1 << 40]))]));
    let table = place.adopt("raw").await.unwrap();
    assert_eq!(column(scan(&table).await, "id").await, ["1", "1099511627776"]);
    assert_eq!(column(scan(&table).await.filter(col("id").eq(1)), "name").await, ["x"]);
    assert_eq!(column(scan(&table).await, "extra").await, ["NULL", "9"]);

    place.write("raw/c", parquet([("name", ints([1]))]));
    place.refuses("raw", &["raw/c", "\"name\"", "Int64", "Utf8"]).await;
}

#[tokio::test]
async fn one_far_int96_makes_every_file_microseconds() {
    let place = Place::new();
    for (name, julian_day) in [("raw/a", 2_440_589), ("raw/b", 5_373_484)] {
        let schema = parquet::schema::parser::parse_message_type("message m { required int96 at; }").unwrap();
        let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
        let mut group = file.next_row_group().unwrap();
        let mut leaf = group.next_column().unwrap().unwrap();
        leaf.typed::<Int96Type>().write_batch(&[Int96::from(vec![0, 0, julian_day])], None, None).unwrap();
        leaf.close().unwrap();
        group.close().unwrap();
        place.write(name, file.into_inner().unwrap());
    }
    let table = place.adopt("raw").await.unwrap();
    assert_eq!(column(scan(&table).await, "at").await, ["1970-01-02T00:00:00", "9999-12-31T00:00:00"]);
    let early = scan(&table).await.filter(col("at").lt("1971-01-01T00:00:00"));
    assert_eq!(column(early, "at").await.len(), 1);
}

#[tokio::test]
async fn nothing_changes_or_deletes_an_adopted_file() {
    let place = Place::new();
    place.write("raw/a", parquet([("id", ints(0..10))]));
    place.write("raw/b", parquet([("id", ints(10..20))]));
    let (before, table) = (contents(&place.path("raw")), place.adopt("raw").await.unwrap());
    table.add_columns(&[NewColumn::new("new", DataType::Int64)]).await.unwrap();
    table.update(&[("new", constant(1))], &col("id").gt(17)).await.unwrap();
    table.delete(&col("id").eq(19)).await.unwrap();
    for (how, adopted) in [(Optimize::Auto, 2), (Optimize::Full, 0)] {
        commit!(table, optimize(how, &Filter::ALL, None)).unwrap();
        table.vacuum(Duration::ZERO).await.unwrap();
        let files = table.snapshot().await.unwrap().files().unwrap();
        assert_eq!(files.iter().filter(|file| file.kind == "adopted").count(), adopted);
        assert_eq!(contents(&place.path("db/t/maps")).len(), adopted);
        assert_eq!(column(scan(&table).await.filter(col("new").eq(1)), "id").await, ["18"]);
    }
    place.db.drop_table("t").await.unwrap();
    place.adopt("raw").await.unwrap();
    place.db.drop_table("t").await.unwrap();
    assert!(contents(&place.path("db/t/maps")).is_empty());
    assert_eq!(contents(&place.path("raw")), before);
}

#[tokio::test]
async fn a_changed_or_removed_file_is_named() {
    let place = Place::new();
    place.write("raw/part", parquet([("id", ints(0..10))]));
    let table = place.adopt("raw").await.unwrap();
    for other in [Some(ints(1..11)), Some(ints(0..500)), None] {
        match other {
            Some(other) => place.write("raw/part", parquet([("id", other)])),
            None => std::fs::remove_file(place.path("raw/part")).unwrap(),
        }
        let error = scan(&table).await.collect().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Corrupt && error.to_string().contains("raw/part"), "{error}");
        assert!(table.verify().await.unwrap().problems[0].contains("raw/part"));
    }
}

#[tokio::test]
async fn verify_notices_a_flipped_bit_anywhere() {
    let place = Place::new();
    place.write("raw/part", parquet([("id", ints(0..3))]));
    let table = place.adopt("raw").await.unwrap();
    table.append(batch([("id", ints(3..6))])).await.unwrap();
    assert_eq!(table.verify().await.unwrap().problems, [""; 0]);
    for (path, sound) in
        ["raw", "db/t/maps", "db/t/base"].into_iter().flat_map(|folder| contents(&place.path(folder)))
    {
        for at in 0..sound.len() {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << (at % 8);
            std::fs::write(&path, bytes).unwrap();
            assert!(!table.verify().await.unwrap().problems.is_empty(), "byte {at} of {path:?}");
        }
        std::fs::write(&path, sound).unwrap();
    }
}

#[tokio::test]
async fn a_damaged_file_is_adopted_or_named() {
    let (objects, sound) = (Arc::new(InMemory::new()), parquet_with(&mixed(9), None));
    let bucket = Objects::new(objects.clone(), Default::default());
    for at in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        bucket.put("raw/part", bytes.into(), Put::Replace).await.unwrap();
        let db = Database::on_object_store(objects.clone(), format!("db{at}").into());
        match db.adopt("t", "/raw/part").await {
            Ok(_) => drop(scan(&db.table("t").await.unwrap()).await.collect().await.unwrap()),
            Err(error) => assert!(error.to_string().contains("/raw/part"), "byte {at}: {error}"),
        }
    }
}

#[tokio::test]
async fn tables_of_other_formats_are_refused() {
    for (log, format) in [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ] {
        let place = Place::new();
        place.write("raw/data/part", parquet([("id", ints([1]))]));
        place.write(&format!("raw/{log}"), "{}");
        place.refuses("raw", &[format]).await;
        place.refuses("raw/data", &[format]).await;
    }
}

#[tokio::test]
async fn an_object_store_adopts_from_its_own_bucket() {
    let objects = Arc::new(InMemory::new());
    let bucket = Objects::new(objects.clone(), Default::default());
    bucket.put("raw/k=a%3Ab/part", parquet([("id", ints([1]))]).into(), Put::Replace).await.unwrap();
    let db = Database::on_object_store(objects, "db".into());
    assert_eq!(db.adopt("t", "/ra").await.unwrap_err().kind(), ErrorKind::NotFound);
    db.adopt("t", "/raw").await.unwrap();
    let table = db.table("t").await.unwrap();
    assert_eq!(column(scan(&table).await.filter(col("k").eq("a:b")), "id").await, ["1"]);
}

#[tokio::test]
async fn a_failed_create_leaves_no_folders() {
    let (place, rows) = (Place::new(), batch([("id", ints([1]))]));
    let spec = TableSpec::new("t", &rows.schema());
    let failed = place.db.create_table_with(&spec, |mut txn| {
        let rows = rows.clone();
        async move {
            txn.append(rows).await?;
            txn.abort().await;
            Err(tarsia::Error::invalid("the input failed"))
        }
    });
    failed.await.unwrap_err();
    assert!(place.path("db").exists() && !place.path("db/t").exists());
}
