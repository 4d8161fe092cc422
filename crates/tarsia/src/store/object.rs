//! A prefix in an object store.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode, PutPayload, WriteMultipart};
use tokio::sync::Semaphore;
use url::Url;

use super::ranges::Object;
use super::{Put, Sink, Source, Storage};
use crate::{Error, Result};

/// Each takes a socket, and many systems allow a process only 256 open files.
const READS_IN_FLIGHT: usize = 96;
const PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 8;
const DELETE_ATTEMPTS: u32 = 3;

/// Storage in any [`ObjectStore`] that supports put-if-absent.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// The bucket, if the store was made from a URL.
    bucket: Option<Bucket>,
    permits: Arc<Semaphore>,
}

impl std::fmt::Debug for Objects {
    // A client's own `Debug` may show its credentials.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Objects({}, {})", self.store, self.prefix)
    }
}

impl Objects {
    /// Storage under `prefix`.
    pub fn new(store: Arc<dyn ObjectStore>, prefix: Path) -> Self {
        Self { store, prefix, bucket: None, permits: Arc::new(Semaphore::new(READS_IN_FLIGHT)) }
    }

    /// Storage at an `s3://`, `gs://` or `az://` URL. `options` are `object_store`'s
    /// configuration keys, and override the usual environment variables.
    pub fn from_url(url: &Url, options: &HashMap<String, String>) -> Result<Self> {
        macro_rules! build {
            ($builder:ty) => {{
                let mut builder = <$builder>::from_env().with_url(url.as_str());
                for (key, value) in options {
                    let unknown = |_| Error::invalid(format!("unknown storage option {key:?}"));
                    builder = builder.with_config(key.to_lowercase().parse().map_err(unknown)?, value);
                }
                let hide = |error: object_store::Error| {
                    let values = options.values().filter(|value| value.len() >= 8);
                    Error::invalid(values.fold(error.to_string(), |text, v| text.replace(v, "***")))
                };
                Arc::new(builder.build().map_err(hide)?)
            }};
        }
        let has_user = !url.username().is_empty() && !url.scheme().starts_with("abfs");
        if has_user || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(Error::invalid(
                "a database URL takes no credentials, query or fragment: use storage options",
            ));
        }
        let unknown = || Error::unsupported(format!("{url} is not a path or an s3://, gs:// or az:// URL"));
        let (scheme, prefix) = ObjectStoreScheme::parse(url).map_err(|_| unknown())?;
        let store: Arc<dyn ObjectStore> = match scheme {
            ObjectStoreScheme::AmazonS3 => build!(AmazonS3Builder),
            ObjectStoreScheme::GoogleCloudStorage => build!(GoogleCloudStorageBuilder),
            ObjectStoreScheme::MicrosoftAzure => build!(MicrosoftAzureBuilder),
            _ => return Err(unknown()),
        };
        Ok(Self { bucket: split(url).map(|(bucket, _)| bucket), ..Self::new(store, prefix) })
    }

    fn key(&self, path: &str) -> Result<Path> {
        // `parse` keeps percent signs as they are, where `from` would encode them again.
        let key = if super::is_outside(path) { path.to_owned() } else { format!("{}/{path}", self.prefix) };
        Path::parse(key).map_err(|error| Error::invalid(error.to_string()))
    }

    /// The key of a URL in our bucket or, if we have no URL ourselves, of an absolute path.
    fn key_of_location(&self, location: &str) -> Result<Path> {
        match (&self.bucket, Url::parse(location).ok().as_ref().and_then(split)) {
            (Some(ours), Some((bucket, key))) if *ours == bucket => Ok(key),
            (None, _) if super::is_outside(location) => self.key(location),
            _ => Err(Error::invalid("files to adopt must be in the database's own bucket")),
        }
    }
}

/// The kind of store, and the user, host and leading folders of a URL, which name a bucket in it.
type Bucket = (ObjectStoreScheme, Vec<String>);

fn split(url: &Url) -> Option<(Bucket, Path)> {
    let (scheme, key) = ObjectStoreScheme::parse(url).ok()?;
    let mut folders: Vec<_> =
        url.path_segments().into_iter().flatten().filter(|name| !name.is_empty()).collect();
    folders.truncate(folders.len().saturating_sub(key.parts().count()));
    let names = [url.username(), url.host_str()?].into_iter().chain(folders);
    Some(((scheme, names.map(String::from).collect()), key))
}

#[async_trait]
impl Storage for Objects {
    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        match self.store.get(&self.key(path)?).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found.map_err(failed)?.bytes().await.map_err(failed)?)),
        }
    }

    async fn open(&self, path: &str, size: u64) -> Result<Arc<dyn Source>> {
        let (store, permits) = (self.store.clone(), self.permits.clone());
        Ok(Object { store, permits, key: self.key(path)?, path: path.into(), size }.into_source())
    }

    async fn create(&self, path: &str) -> Result<Box<dyn Sink>> {
        let (store, key) = (self.store.clone(), self.key(path)?);
        Ok(Box::new(ObjectSink { store, key, held: Vec::new(), held_bytes: 0, upload: None }))
    }

    async fn put(&self, path: &str, bytes: Bytes, mode: Put) -> Result<bool> {
        use object_store::Error::{AlreadyExists, NotImplemented, NotSupported};
        let mode = if mode == Put::IfAbsent { PutMode::Create } else { PutMode::Overwrite };
        match self.store.put_opts(&self.key(path)?, bytes.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(AlreadyExists { .. }) => Ok(false),
            Err(NotImplemented { .. } | NotSupported { .. }) => Err(super::lacks_put_if_absent()),
            Err(error) => Err(failed(error)),
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let listing = self.store.list_with_delimiter(Some(&self.key(folder)?)).await.map_err(failed)?;
        let named = |meta: &object_store::ObjectMeta| Some((meta.location.filename()?.into(), meta.size));
        Ok(listing.objects.iter().filter_map(named).collect())
    }

    async fn folders(&self) -> Result<Vec<String>> {
        let listing = self.store.list_with_delimiter(Some(&self.prefix)).await.map_err(failed)?;
        Ok(listing.common_prefixes.iter().filter_map(Path::filename).map(String::from).collect())
    }

    async fn find(&self, location: &str) -> Result<(String, Vec<(String, u64)>)> {
        let key = self.key_of_location(location)?;
        let mut found: Vec<_> = self.store.list(Some(&key)).try_collect().await.map_err(failed)?;
        if found.is_empty() {
            match self.store.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => {}
                only => found.push(only.map_err(failed)?),
            }
        }
        Ok((
            format!("/{key}"),
            found.into_iter().map(|meta| (format!("/{}", meta.location), meta.size)).collect(),
        ))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let (key, mut attempts) = (self.key(path)?, 1);
        loop {
            match self.store.delete(&key).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(()),
                // A server may close a connection after it refuses a put-if-absent, and
                // `object_store` does not retry a delete that was sent on one.
                Err(object_store::Error::Generic { .. }) if attempts < DELETE_ATTEMPTS => attempts += 1,
                other => return other.map_err(failed),
            }
        }
    }

    fn is_remote(&self) -> bool {
        true
    }
}

/// Sends a small file in one request, and a large one in parts.
struct ObjectSink {
    store: Arc<dyn ObjectStore>,
    key: Path,
    held: Vec<Bytes>,
    held_bytes: usize,
    upload: Option<WriteMultipart>,
}

#[async_trait]
impl Sink for ObjectSink {
    async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        self.held_bytes += parts.iter().map(Bytes::len).sum::<usize>();
        self.held.extend(parts);
        if self.upload.is_none() && self.held_bytes > PART_BYTES {
            let upload = self.store.put_multipart(&self.key).await.map_err(failed)?;
            self.upload = Some(WriteMultipart::new_with_chunk_size(upload, PART_BYTES));
        }
        if let Some(upload) = &mut self.upload {
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(failed)?;
            self.held.drain(..).for_each(|part| upload.put(part));
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let finished = match self.upload.take() {
            Some(upload) => upload.finish().await,
            None => self.store.put(&self.key, PutPayload::from_iter(std::mem::take(&mut self.held))).await,
        };
        finished.map(drop).map_err(failed)
    }
}

impl Drop for ObjectSink {
    /// The parts of an abandoned upload are in no listing, so vacuum could not remove them.
    fn drop(&mut self) {
        if let (Some(upload), Ok(runtime)) = (self.upload.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(upload.abort());
        }
    }
}

pub(super) fn failed(error: object_store::Error) -> Error {
    Error::storage(without_queries(&error.to_string()))
}

/// Errors quote the request's URL, whose query holds the signature of an Azure SAS token.
fn without_queries(message: &str) -> String {
    let words = message.split(' ').map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => url,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_split_into_bucket_and_key() {
        let parts = |url| split(&Url::parse(url).unwrap()).unwrap();
        assert_eq!(parts("s3://one/db").0, parts("s3a://one/raw/dt=1/").0);
        assert_eq!(parts("s3://one/raw/dt=1/").1.as_ref(), "raw/dt=1");
        assert_ne!(parts("s3://one/db").0, parts("s3://two/db").0);
        assert_ne!(parts("s3://one/db").0, parts("gs://one/db").0);
    }

    #[test]
    fn errors_do_not_quote_credentials() {
        let message = "GET http://127.0.0.1/c/f?sv=1&sig=SECRET in 2ms - refused?";
        assert_eq!(without_queries(message), "GET http://127.0.0.1/c/f in 2ms - refused?");
        let url = Url::parse("s3://key:SECRET@bucket/db").unwrap();
        let error = Objects::from_url(&url, &HashMap::new()).unwrap_err();
        assert!(!error.to_string().contains("SECRET"), "{error}");
    }
}
