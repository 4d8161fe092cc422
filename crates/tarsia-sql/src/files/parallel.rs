//! Doing blocking work for a stream, which stops when the stream is dropped.

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tarsia::task::cores;
use tarsia::{Error, Result};

pub(super) type Items<T> = Box<dyn Iterator<Item = Result<T>>>;

pub(super) fn stopped() -> Error {
    Error::invalid("the file could not be decoded, and may be damaged")
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::storage(format!("a worker stopped: {error}")))?
}

/// The items of an iterator that runs on a thread of its own. The runtime does not wait for that
/// thread, which may be stuck on a pipe.
pub(super) fn produce<T: Send + 'static>(
    start: impl FnOnce() -> Result<Items<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, receiver) = tokio::sync::mpsc::channel(2);
    let thread = std::thread::Builder::new().name("tarsia-read".into()).spawn(move || {
        let items = start().unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        // The end is sent too, so that a thread that panics cannot pass for one that got there.
        let _ = items.map(Some).chain([None]).try_for_each(|item| sender.blocking_send(item));
    });
    if let Err(error) = thread {
        return futures::stream::iter([Err(Error::storage(format!("a thread cannot be started: {error}")))])
            .boxed();
    }
    let next = |mut receiver: tokio::sync::mpsc::Receiver<Option<Result<T>>>| async move {
        let item = receiver.recv().await.ok_or_else(stopped)?;
        Ok(item.transpose()?.map(|item| (item, receiver)))
    };
    futures::stream::try_unfold(receiver, next).boxed()
}

/// Works on items on all cores, and yields the results in the items' order.
pub(super) fn map<I: Send + 'static, T: Send + 'static>(
    items: impl Stream<Item = Result<I>> + Send + 'static,
    work: impl Fn(I) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let work = std::sync::Arc::new(work);
    let start = move |item: Result<I>| {
        let work = work.clone();
        blocking(move || work(item?))
    };
    items.map(start).buffered(2 * cores()).into_stream().boxed()
}

/// The items that each of `sources` gives, one source after another.
pub(super) fn chained<S: 'static, T: 'static, I: Iterator<Item = Result<T>> + 'static>(
    sources: impl IntoIterator<Item = S> + 'static,
    open: impl Fn(S) -> Result<I> + 'static,
) -> Items<T> {
    Box::new(sources.into_iter().flat_map(move |source| -> Items<T> {
        match open(source) {
            Ok(items) => Box::new(items),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }))
}
