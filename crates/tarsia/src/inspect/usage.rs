//! Splitting a table's bytes by what keeps them.

use foldhash::{HashMap, HashSet};

use crate::file::FOLDERS;
use crate::{Result, Table, log};

/// The bytes of a table's data files. Each file counts once, under the first heading that fits it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ByteUsage {
    /// In files that a clone made the latest version use more than once.
    pub shared: u64,
    /// In the other files of the latest version.
    pub live: u64,
    /// In files that a tag needs. Vacuum keeps them until the tag is dropped.
    pub tagged: u64,
    /// In files that only untagged earlier versions need, or none. Vacuum frees them in time.
    pub history: u64,
}

impl Table {
    /// Lists the table's folders, and reads each tagged version.
    pub async fn byte_usage(&self) -> Result<ByteUsage> {
        let latest = self.existing().await?;
        // One sidecar often serves many segments. It is shared only if they use the same rows of it.
        let (mut used, mut shared) = (HashSet::default(), HashSet::default());
        for segment in latest.segments.all()? {
            let slices = segment.slices().map(|slice| (&slice.file.path, slice.column, slice.start));
            let parts = slices.chain([(&segment.base.path, 0, 0)]).collect::<HashSet<_>>();
            shared.extend(parts.into_iter().filter(|part| !used.insert(*part)).map(|(path, ..)| path));
        }
        let mut counted: HashMap<_, _> = latest.files()?.map(|(path, size)| (path.clone(), size)).collect();
        let mut usage = ByteUsage::default();
        for (path, size) in &counted {
            *if shared.contains(path) { &mut usage.shared } else { &mut usage.live } += size;
        }
        for &version in latest.tags.values().collect::<HashSet<_>>() {
            let tagged = log::at(&self.store, &latest, version).await?;
            let new = tagged.files()?.filter(|&(path, size)| counted.insert(path.clone(), size).is_none());
            usage.tagged += new.map(|(_, size)| size).sum::<u64>();
        }
        for folder in FOLDERS {
            let listing = self.store.storage.list(&self.store.locate(folder)).await?;
            let rest =
                listing.iter().filter(|(name, _)| !counted.contains_key(format!("{folder}/{name}").as_str()));
            usage.history += rest.map(|(_, size)| size).sum::<u64>();
        }
        Ok(usage)
    }
}
