//! What work costs on an object store, in requests, and which stores are refused.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tarsia::arrow::array::RecordBatch;
use tarsia::{Database, ErrorKind, Options, TableSpec};

use crate::model::Where::{All, Below};
use crate::model::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Condition {
    #[default]
    Honoured,
    Ignored,
    Refused,
}

#[derive(Debug, Default)]
struct Counting {
    inner: InMemory,
    condition: Condition,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    requests: Vec<&'static str>,
    /// The longest chain of requests in which each started after the one before had ended.
    round_trips: usize,
}

impl Tally {
    fn count(&self, kind: &str) -> usize {
        self.requests.iter().filter(|request| **request == kind).count()
    }
}

impl Counting {
    async fn request(&self, kind: &'static str) {
        let depth = self.tally.lock().unwrap().round_trips + 1;
        // Whatever can start without this request's answer does so meanwhile.
        for _ in 0..8 {
            tokio::task::yield_now().await;
        }
        let mut tally = self.tally.lock().unwrap();
        tally.requests.push(kind);
        tally.round_trips = tally.round_trips.max(depth);
    }

    fn take(&self) -> Tally {
        std::mem::take(&mut self.tally.lock().unwrap())
    }

    fn database(self: &Arc<Self>) -> Database {
        Database::on_object_store(self.clone(), "db".into())
    }
}

impl std::fmt::Display for Counting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Counting")
    }
}

#[async_trait]
impl ObjectStore for Counting {
    async fn put_opts(&self, path: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        self.request("put").await;
        match self.condition {
            Condition::Refused if options.mode == PutMode::Create => {
                return Err(object_store::Error::NotSupported { source: "conditional put".into() });
            }
            Condition::Ignored => options.mode = PutMode::Overwrite,
            _ => {}
        }
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.request("multipart").await;
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(if options.range.is_some() { "range" } else { "get" }).await;
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.tally.lock().unwrap().requests.push("list");
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request("list").await;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

fn tiny_segments(store: &Arc<Counting>, segment_rows: u32) -> Database {
    store.database().with_options(Options { segment_rows, ..Options::default() })
}

#[tokio::test]
async fn opening_takes_four_round_trips_at_most_and_lists_nothing() {
    // Many segments make checkpoints rare.
    for (segments, versions, stride) in [(1, 70, 1), (1600, 420, 42)] {
        let store = Arc::new(Counting::default());
        let table = tiny_segments(&store, 1).create_table(&spec(false)).await.unwrap();
        table.append(batch(&rows(0..segments))).await.unwrap();
        for version in 2..versions {
            Op::Tag(format!("v{version}"), 0).run(&table).await.unwrap();
            if version % stride == 0 {
                store.take();
                let opened = store.database().table("t").await.unwrap().snapshot().await.unwrap();
                let tally = store.take();
                assert_eq!((opened.version(), tally.count("list")), (version, 0));
                assert!(tally.round_trips <= 4, "version {version} takes {}", tally.round_trips);
            }
        }
    }
}

#[tokio::test]
async fn a_small_change_to_many_segments_takes_three_puts() {
    let store = Arc::new(Counting::default());
    let table = tiny_segments(&store, 4).create_table(&spec(false)).await.unwrap();
    table.append(batch(&rows(0..200))).await.unwrap();
    for op in [Op::Bump(A, B, Below(P, 1)), Op::Bump(A, A, All), Op::Delete(Below(P, 1))] {
        store.take();
        assert!(op.run(&table).await.unwrap().rows_changed >= 100);
        let tally = store.take();
        assert_eq!((tally.count("put"), tally.count("multipart"), tally.count("list")), (3, 0, 0), "{op:?}");
    }
}

/// Columns that no encoding shrinks.
fn noise(columns: usize, rows: usize) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(1);
    let column = integers((0..rows).map(|_| rng.i64(..)));
    RecordBatch::try_from_iter((0..columns).map(|index| (format!("c{index}"), column.clone()))).unwrap()
}

#[tokio::test]
async fn large_files_upload_in_parts_and_neighbouring_reads_are_coalesced() {
    let (store, data) = (Arc::new(Counting::default()), noise(40, 60_000));
    let table = store.database().create_table(&TableSpec::new("t", &data.schema())).await.unwrap();
    store.take();
    table.append(data.clone()).await.unwrap();
    let tally = store.take();
    assert_eq!((tally.count("multipart"), tally.count("put")), (1, 2));

    let snapshot = table.snapshot().await.unwrap();
    // One request for the page map, the first time, and one for each run of neighbours.
    for (columns, requests) in [(vec![3, 4, 5, 6, 7, 8], 2), (vec![0, 1, 20, 21], 2), (vec![9], 1)] {
        store.take();
        let found =
            snapshot.scan().columns(columns.iter().map(|index| format!("c{index}"))).collect().await.unwrap();
        assert_eq!(store.take().requests, vec!["range"; requests]);
        let expected = data.project(&columns).unwrap();
        assert!(arrow::compute::concat_batches(&expected.schema(), &found).unwrap() == expected);
    }
}

#[tokio::test]
async fn a_small_table_is_opened_and_read_in_three_round_trips() {
    let (store, data) = (Arc::new(Counting::default()), noise(200, 16_000));
    let database = || store.database().with_options(Options { group_rows: 1000, ..Options::default() });
    let table = database().create_table(&TableSpec::new("t", &data.schema())).await.unwrap();
    table.append(data.clone()).await.unwrap();
    let columns = [0, 40, 80, 120, 160];
    store.take();

    let snapshot = database().table("t").await.unwrap().snapshot().await.unwrap();
    let found = snapshot.scan().columns(columns.map(|index| format!("c{index}"))).collect().await.unwrap();
    let tally = store.take();
    let expected = data.project(&columns).unwrap();
    assert!(arrow::compute::concat_batches(&expected.schema(), &found).unwrap() == expected);
    // The page map, and each column in each stripe of eight row groups.
    assert_eq!((tally.round_trips, tally.count("range")), (3, 1 + columns.len() * 2));
}

#[tokio::test]
async fn a_stale_hint_shows_neither_an_old_version_nor_a_dropped_table() {
    let (store, hint) = (Arc::new(Counting::default()), Path::from("db/t/_log/latest.json"));
    let table = store.database().create_table(&spec(false)).await.unwrap();
    let stale = store.inner.get(&hint).await.unwrap().bytes().await.unwrap();
    let open = async || {
        store.inner.put(&hint, stale.clone().into()).await.unwrap();
        store.database().table("t").await
    };
    table.append(batch(&rows(0..3))).await.unwrap();
    assert_eq!(open().await.unwrap().snapshot().await.unwrap().rows(), 3);
    store.database().drop_table("t").await.unwrap();
    assert_eq!(open().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_remembered_page_map_hides_neither_damage_from_verify_nor_its_repair() {
    let (store, data) = (Arc::new(Counting::default()), noise(1, 10));
    let table = store.database().create_table(&TableSpec::new("t", &data.schema())).await.unwrap();
    table.append(data).await.unwrap();
    let scan = async || table.snapshot().await.unwrap().scan().collect().await;
    scan().await.unwrap();

    let file = store.inner.list(Some(&"db/t/base".into())).next().await.unwrap().unwrap().location;
    let sound = store.inner.get(&file).await.unwrap().bytes().await.unwrap();
    let mut damaged = sound.to_vec();
    damaged[sound.windows(7).position(|bytes| bytes == br#""int64""#).unwrap()] ^= 1;
    store.inner.put(&file, damaged.into()).await.unwrap();
    assert!(table.verify().await.unwrap().problems[0].contains("page map"));

    let other = store.database().table("t").await.unwrap().snapshot().await.unwrap();
    assert_eq!(other.scan().collect().await.unwrap_err().kind(), ErrorKind::Corrupt);
    store.inner.put(&file, sound.into()).await.unwrap();
    assert_eq!(other.scan().collect().await.unwrap(), scan().await.unwrap());
}

#[tokio::test]
async fn a_reader_that_pauses_holds_up_no_other() {
    let store = Arc::new(Counting::default());
    let table = tiny_segments(&store, 4).create_table(&spec(false)).await.unwrap();
    table.append(batch(&rows(0..200))).await.unwrap();
    Op::Delete(Below(P, 1)).run(&table).await.unwrap();
    let live = table.snapshot().await.unwrap().rows();
    for polls in 1..20 {
        let snapshot = store.database().table("t").await.unwrap().snapshot().await.unwrap();
        // A limit that ends inside a segment has its bitmap read by the stream itself.
        let mut paused = snapshot.scan().limit(1).stream().unwrap();
        for _ in 0..polls {
            let _ = futures::poll!(paused.next());
            tokio::task::yield_now().await;
        }
        let other = snapshot.scan().filter(tarsia::col("_rowid").is_not_null());
        let counted = tokio::time::timeout(std::time::Duration::from_secs(20), other.count());
        assert_eq!(counted.await.unwrap().unwrap(), live);
    }
}

#[tokio::test]
async fn a_store_without_put_if_absent_is_refused() {
    for condition in [Condition::Ignored, Condition::Refused] {
        let db = Arc::new(Counting { condition, ..Counting::default() }).database();
        assert_eq!(db.create_table(&spec(false)).await.unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(db.table_names().await.unwrap(), [""; 0]);
    }
    let source = Arc::new(Counting::default());
    source.database().create_table(&spec(false)).await.unwrap();
    let copy = Arc::new(Counting {
        inner: source.inner.fork(),
        condition: Condition::Refused,
        ..Counting::default()
    });
    let table = copy.database().table("t").await.unwrap();
    assert_eq!(table.append(batch(&rows(0..2))).await.unwrap_err().kind(), ErrorKind::Unsupported);
}
