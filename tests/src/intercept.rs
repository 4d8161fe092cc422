//! A storage wrapper that shows each request to a hook, which can count, delay or fail it.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use tarsia::store::{Put, Sink, Source, Storage};
use tarsia::{Error, Result};

/// A call on a [`Storage`], [`Source`] or [`Sink`].
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Get,
    Open,
    Read { bytes: u64 },
    Create,
    Write { bytes: u64 },
    Finish,
    Put { mode: Put, bytes: u64 },
    List,
    Delete,
}

/// What becomes of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Proceed,
    Fail,
    /// It takes effect, and reports a failure.
    FailAfter,
}

#[async_trait]
pub trait Hook: std::fmt::Debug + Send + Sync + 'static {
    async fn before(&self, call: Call, path: &str) -> Fate;
}

/// A hook that keeps a list of the calls.
#[derive(Debug, Default)]
pub struct Recorder(Mutex<Vec<(Call, String)>>);

impl Recorder {
    /// The calls since the last time.
    pub fn take(&self) -> Vec<(Call, String)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[async_trait]
impl Hook for Recorder {
    async fn before(&self, call: Call, path: &str) -> Fate {
        self.0.lock().unwrap().push((call, path.into()));
        Fate::Proceed
    }
}

#[derive(Clone, Debug)]
pub struct Intercepted {
    pub inner: Arc<dyn Storage>,
    pub hook: Arc<dyn Hook>,
}

async fn run<T>(hook: &dyn Hook, call: Call, path: &str, real: impl Future<Output = Result<T>>) -> Result<T> {
    let injected = Error::storage(format!("injected failure of {call:?} on {path}"));
    match hook.before(call, path).await {
        Fate::Proceed => real.await,
        Fate::Fail => Err(injected),
        Fate::FailAfter => real.await.and(Err(injected)),
    }
}

struct File<T>(T, Arc<dyn Hook>, String);

#[async_trait]
impl Storage for Intercepted {
    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        run(&*self.hook, Call::Get, path, self.inner.get(path)).await
    }

    async fn open(&self, path: &str, size: u64) -> Result<Arc<dyn Source>> {
        let source = run(&*self.hook, Call::Open, path, self.inner.open(path, size)).await?;
        Ok(Arc::new(File(source, self.hook.clone(), path.into())))
    }

    async fn create(&self, path: &str) -> Result<Box<dyn Sink>> {
        let sink = run(&*self.hook, Call::Create, path, self.inner.create(path)).await?;
        Ok(Box::new(File(sink, self.hook.clone(), path.into())))
    }

    async fn put(&self, path: &str, bytes: Bytes, mode: Put) -> Result<bool> {
        let call = Call::Put { mode, bytes: bytes.len() as u64 };
        run(&*self.hook, call, path, self.inner.put(path, bytes, mode)).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        run(&*self.hook, Call::List, folder, self.inner.list(folder)).await
    }

    async fn folders(&self) -> Result<Vec<String>> {
        run(&*self.hook, Call::List, "", self.inner.folders()).await
    }

    async fn find(&self, location: &str) -> Result<(String, Vec<(String, u64)>)> {
        run(&*self.hook, Call::List, location, self.inner.find(location)).await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        run(&*self.hook, Call::Delete, path, self.inner.delete(path)).await
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }

    fn now(&self) -> i64 {
        self.inner.now()
    }

    fn unique_id(&self) -> u128 {
        self.inner.unique_id()
    }
}

#[async_trait]
impl Source for File<Arc<dyn Source>> {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let call = Call::Read { bytes: ranges.iter().map(|range| range.end - range.start).sum() };
        run(&*self.1, call, &self.2, self.0.read(ranges)).await
    }
}

#[async_trait]
impl Sink for File<Box<dyn Sink>> {
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        let call = Call::Write { bytes: parts.iter().map(|part| part.len() as u64).sum() };
        run(&*self.1, call, &self.2, self.0.write(parts)).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        run(&*self.1, Call::Finish, &self.2, self.0.finish()).await
    }
}
