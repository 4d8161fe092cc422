//! Finding local files that lie outside the database.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::disk::{failed, unless_missing};
use crate::{Error, Result};

/// [`Storage::find`](super::Storage::find) on a local path or `file://` URL.
pub(super) fn find(location: &str) -> Result<(String, Vec<(String, u64)>)> {
    let path = if location.contains("://") {
        let url = url::Url::parse(location).ok().filter(|url| url.scheme() == "file");
        let path = url.and_then(|url| url.to_file_path().ok());
        path.ok_or_else(|| Error::invalid("a local database can adopt only local files"))?
    } else {
        PathBuf::from(location)
    };
    let root = unless_missing(path.canonicalize()).map_err(|error| failed(&path, error))?;
    let root = root.ok_or_else(|| Error::not_found(format!("there is no file or folder {location}")))?;
    let (mut files, mut pending) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        let fail = |error| failed(&path, error);
        let metadata = fs::metadata(&path).map_err(fail)?;
        if metadata.is_dir() {
            let entries = fs::read_dir(&path).map_err(fail)?.map(|entry| Ok(entry?.path()));
            pending.extend(entries.collect::<io::Result<Vec<_>>>().map_err(fail)?);
        } else if metadata.is_file() {
            files.push((text(&path)?, metadata.len()));
        }
    }
    Ok((text(&root)?, files))
}

fn text(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| super::is_outside(text)).map(String::from);
    text.ok_or_else(|| Error::unsupported(format!("{} is not a UTF-8 path from /", path.display())))
}
