//! Running work on all cores of the caller's Tokio runtime.

use std::pin::Pin;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use futures::{Stream, StreamExt, TryStreamExt};
use tokio::task::JoinHandle;

use crate::{Error, Result};

/// How many threads can run at once.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Work that is already running, and is cancelled when dropped.
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
    Task(tokio::spawn(work))
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx).map(|joined| {
            joined.unwrap_or_else(|error| Err(Error::storage(format!("a worker stopped: {error}"))))
        })
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work` on up to `ahead` items at once, and yields the results in the items' order.
pub(crate) fn map_ordered<I, T, F>(
    items: impl Stream<Item = Result<I>> + Send,
    ahead: usize,
    mut work: impl FnMut(I) -> F + Send,
) -> impl Stream<Item = Result<T>> + Send
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    items.map(move |item| item.map(|item| spawn(work(item)))).try_buffered(ahead)
}

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
