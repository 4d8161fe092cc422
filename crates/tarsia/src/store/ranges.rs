//! Reading byte ranges of an object, in few requests that are all in flight at once.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::Shared;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use tokio::sync::{Semaphore, oneshot};

use super::Source;
use super::object::failed;
use crate::task::{self, Task, lock};
use crate::{Error, Result};

/// Reading this much that nobody asked for is cheaper than one more request.
const GAP_BYTES: u64 = 256 << 10;

pub(super) struct Object {
    pub store: Arc<dyn ObjectStore>,
    /// One for each request in flight to the store.
    pub permits: Arc<Semaphore>,
    pub key: Path,
    pub path: String,
    pub size: u64,
}

impl Object {
    pub fn into_source(self) -> Arc<dyn Source> {
        Arc::new(ObjectSource { object: Arc::new(self), whole: OnceLock::new(), waiting: Mutex::default() })
    }

    /// As a task, so that a reader that pauses holds no permit.
    fn start(self: &Arc<Self>, range: Option<Range<u64>>) -> Shared<Task<Bytes>> {
        let object = self.clone();
        task::spawn(async move { object.fetch(range).await }).shared()
    }

    async fn fetch(&self, range: Option<Range<u64>>) -> Result<Bytes> {
        let _permit = self.permits.acquire().await;
        let options = GetOptions::new().with_range(range);
        let (actual, body) = match self.store.get_opts(&self.key, options).await {
            Ok(response) => (response.meta.size, response.bytes().await),
            Err(object_store::Error::NotFound { .. }) => return Err(Error::missing_file(&self.path)),
            // A range past the end of a truncated object fails like any other request.
            Err(error) => (self.store.head(&self.key).await.map_or(self.size, |meta| meta.size), Err(error)),
        };
        super::check_size(&self.path, actual, self.size)?;
        body.map_err(failed)
    }
}

/// A request for some bytes, which ends when nobody waits for it any more.
type Fetch = (Range<u64>, Shared<Task<Bytes>>);

/// The ranges that a reader wants, and where it learns which request has each.
type Wish = (Vec<Range<u64>>, oneshot::Sender<Vec<Fetch>>);

struct ObjectSource {
    object: Arc<Object>,
    /// If it is small.
    whole: OnceLock<Shared<Task<Bytes>>>,
    waiting: Mutex<Vec<Wish>>,
}

#[async_trait]
impl Source for ObjectSource {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if self.object.size <= GAP_BYTES {
            return self.whole.get_or_init(|| self.object.start(None)).clone().await?.read(ranges).await;
        }
        let (reply, answer) = oneshot::channel();
        lock(&self.waiting).push((ranges.to_vec(), reply));
        // The columns of a batch are read side by side. Let them all ask, and fetch together.
        tokio::task::yield_now().await;
        self.serve_waiting();
        let fetches = answer.await.map_err(|_| Error::storage("a read was abandoned"))?;
        let mut parts = Vec::with_capacity(ranges.len());
        for (range, (fetched, bytes)) in ranges.iter().zip(fetches) {
            let (bytes, start) = (bytes.await?, (range.start - fetched.start) as usize);
            if bytes.len() as u64 != fetched.end - fetched.start {
                return Err(Error::storage("a read was cut short"));
            }
            parts.push(bytes.slice(start..start + (range.end - range.start) as usize));
        }
        Ok(parts)
    }
}

impl ObjectSource {
    fn serve_waiting(&self) {
        let wishes = std::mem::take(&mut *lock(&self.waiting));
        let start = |range: Range<u64>| (range.clone(), self.object.start(Some(range)));
        let wanted = wishes.iter().flat_map(|(ranges, _)| ranges).cloned().collect();
        let fetches: Vec<Fetch> = merge(wanted).into_iter().map(start).collect();
        for (ranges, reply) in wishes {
            let holder = |range: &Range<u64>| fetches.partition_point(|(held, _)| held.end < range.end);
            let _ = reply.send(ranges.iter().map(|range| fetches[holder(range)].clone()).collect());
        }
    }
}

/// Joins the ranges that lie close together. `object_store`'s own helper fetches only ten at a time.
fn merge(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, merged| {
        let is_near = next.start <= merged.end + GAP_BYTES;
        merged.end = if is_near { merged.end.max(next.end) } else { merged.end };
        is_near
    });
    ranges
}
