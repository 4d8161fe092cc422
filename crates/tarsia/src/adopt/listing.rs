//! Which files of a folder are data, and which folders must not be adopted.

use std::sync::Arc;

use crate::file::{FOLDERS, stamp_of};
use crate::store::Storage;
use crate::{Error, Result};

/// Formats whose data files include rows that are gone: the folder of their log, how the name of
/// some file in it ends, and what to call them.
const FORMATS: [(&str, &str, &str); 3] = [
    ("_delta_log", "", "a Delta Lake"),
    (".hoodie", "", "a Hudi"),
    ("metadata", ".metadata.json", "an Iceberg"),
];

/// A file to adopt.
#[derive(Clone)]
pub(super) struct Listed {
    pub path: Arc<str>,
    pub size: u64,
    /// Where in the path the part below the adopted folder starts.
    below: usize,
}

impl Listed {
    /// The names from the adopted folder down to the file's own, which is left out.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        let folders = self.path[self.below..].rsplit_once('/').map_or("", |(folders, _)| folders);
        folders.split('/').filter(|name| !name.is_empty())
    }

    /// Markers, checksums and unfinished work, as Hadoop's tools name them.
    fn is_litter(&self) -> bool {
        let is_hidden = |name: &str| name.starts_with('.') || name.starts_with('_') && !name.contains('=');
        self.size == 0 || self.path.ends_with(".crc") || self.path[self.below..].split('/').any(is_hidden)
    }
}

/// The absolute path of `location`, and its data files in the order of their paths.
pub(super) async fn list(storage: &dyn Storage, location: &str) -> Result<(String, Vec<Listed>)> {
    let (root, mut found) = storage.find(location).await?;
    found.sort();
    let is_file = matches!(found.as_slice(), [(path, _)] if *path == root);
    let mut files = Vec::new();
    for (path, size) in found {
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let (table, folder) = parent.rsplit_once('/').unwrap_or_default();
        // That table's vacuum would delete the file, too.
        if FOLDERS.contains(&folder) && stamp_of(name).is_some() {
            return Err(refusal(table, "a Tarsia"));
        }
        if let Some((.., format)) = FORMATS.iter().find(|(log, end, _)| folder == *log && name.ends_with(end))
        {
            return Err(refusal(table, format));
        }
        let file = Listed { below: root.len().min(path.len()), path: path.into(), size };
        if is_file || !file.is_litter() {
            files.push(file);
        }
    }
    if files.is_empty() {
        return Err(Error::not_found(format!("there are no Parquet files in {root}")));
    }
    if !is_file {
        check_above(storage, &root).await?;
    }
    Ok((root, files))
}

/// A partition of such a table, or its `data` folder, is no better than the whole.
async fn check_above(storage: &dyn Storage, mut folder: &str) -> Result<()> {
    while let Some((parent, _)) = folder.rsplit_once('/') {
        for (log, end, format) in FORMATS {
            // We may have no right to look there.
            let names = storage.list(&format!("{parent}/{log}")).await.unwrap_or_default();
            if names.iter().any(|(name, _)| name.ends_with(end)) {
                return Err(refusal(parent, format));
            }
        }
        folder = parent;
    }
    Ok(())
}

fn refusal(table: &str, format: &str) -> Error {
    Error::unsupported(format!(
        "{table}/ is {format} table, whose files include deleted and replaced rows: export it to Parquet first"
    ))
}
