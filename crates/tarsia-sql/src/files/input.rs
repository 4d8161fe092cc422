//! Finding files, and getting at their bytes.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tarsia::{Error, Result};

use super::options::{FileOptions, Format};

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

pub(super) type Reader = Box<dyn Read + Send>;

/// A file that can be read any number of times.
#[derive(Clone, Debug)]
pub(super) struct Input {
    pub name: String,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(super) enum Place {
    Path(PathBuf),
    /// What came through a pipe, in a temporary file that has no name.
    Spooled(Bytes),
}

pub(super) fn failed(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::not_found("there is no such file"),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
            Error::invalid(format!("the file is damaged or cut short: {error}"))
        }
        _ => Error::storage(error.to_string()),
    }
}

/// The files that these paths and patterns stand for. `-` is standard input.
pub(super) fn find(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        if path.as_os_str() == "-" {
            inputs.push(Input { name: "standard input".into(), place: spool(io::stdin().lock())? });
            continue;
        }
        for path in matches(path).map_err(|error| error.context(path.display()))? {
            let place = place_of(&path).map_err(|error| error.context(path.display()))?;
            inputs.push(Input { name: path.display().to_string(), place });
        }
    }
    Ok(inputs)
}

fn matches(path: &Path) -> Result<Vec<PathBuf>> {
    let pattern = match path.to_str() {
        Some(url) if url.contains("://") => return Err(Error::unsupported("only local files can be read")),
        Some(pattern) if pattern.contains(['*', '?', '[']) && !path.exists() => pattern,
        _ => return Ok(vec![path.into()]),
    };
    let found = glob::glob(pattern).map_err(|error| Error::invalid(error.to_string()))?;
    let mut found =
        found.collect::<Result<Vec<_>, _>>().map_err(|error| Error::storage(error.to_string()))?;
    // Such as `_SUCCESS` and `.part-0.crc`, unless the pattern asks for them.
    let is_marker =
        |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['_', '.']));
    found.retain(|file| !file.is_dir() && (is_marker(path) || !is_marker(file)));
    if found.is_empty() { Err(Error::not_found("no file matches")) } else { Ok(found) }
}

fn place_of(path: &Path) -> Result<Place> {
    match std::fs::metadata(path).map_err(failed)? {
        found if found.is_file() => Ok(Place::Path(path.into())),
        found if found.is_dir() => Err(Error::invalid(format!(
            "this is a folder: name its files, as in '{}'",
            path.join("*.parquet").display()
        ))),
        _ => spool(File::open(path).map_err(failed)?),
    }
}

fn spool(mut pipe: impl Read) -> Result<Place> {
    let no_room = |error| Error::storage(format!("the input cannot be copied to a temporary file: {error}"));
    let mut file = tempfile::tempfile().map_err(no_room)?;
    io::copy(&mut pipe, &mut file).map_err(no_room)?;
    // SAFETY: the file has no name, so nothing else can change it.
    let mapping = unsafe { memmap2::Mmap::map(&file) }.map_err(no_room)?;
    Ok(Place::Spooled(Bytes::from_owner(mapping)))
}

fn start_of(reader: impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(64).read_to_end(&mut start).map_err(failed)?;
    Ok(start)
}

impl Input {
    pub fn blame(&self, error: Error) -> Error {
        error.context(&self.name)
    }

    pub fn size(&self) -> u64 {
        match &self.place {
            Place::Path(path) => path.metadata().map_or(0, |found| found.len()),
            Place::Spooled(bytes) => bytes.len() as u64,
        }
    }

    fn raw(&self) -> Result<Reader> {
        Ok(match &self.place {
            Place::Path(path) => Box::new(File::open(path).map_err(failed)?),
            Place::Spooled(bytes) => Box::new(Cursor::new(bytes.clone())),
        })
    }

    /// The contents, decompressed.
    pub fn bytes(&self) -> Result<Reader> {
        self.unpacked(self.raw()?)
    }

    fn unpacked(&self, raw: Reader) -> Result<Reader> {
        Ok(match start_of(self.raw()?)? {
            start if start.starts_with(GZIP) => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            start if start.starts_with(ZSTD) => Box::new(zstd::Decoder::new(raw).map_err(failed)?),
            _ => raw,
        })
    }

    pub fn start(&self) -> Result<Vec<u8>> {
        start_of(self.bytes()?)
    }

    /// The contents as UTF-8, still to be validated.
    pub fn text(&self, options: &FileOptions) -> Result<Reader> {
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let encoding = options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        decoder.encoding(encoding).utf8_passthru(true).strip_bom(true);
        Ok(Box::new(decoder.build(self.unpacked(Box::new(options.progress.count(self.raw()?)))?)))
    }

    /// The same contents, decompressed once and for all, for formats that are not read in order.
    pub fn seekable(&self) -> Result<Self> {
        let start = start_of(self.raw()?)?;
        let is_packed = start.starts_with(GZIP) || start.starts_with(ZSTD);
        Ok(if is_packed {
            Self { name: self.name.clone(), place: spool(self.bytes()?)? }
        } else {
            self.clone()
        })
    }

    pub fn extension(&self) -> String {
        let name = self.name.to_lowercase();
        let name =
            [".gz", ".zst", ".zstd"].iter().fold(name.as_str(), |name, end| name.trim_end_matches(end));
        name.rsplit_once('.').map_or("", |(_, extension)| extension).into()
    }

    pub fn format(&self, options: &FileOptions) -> Result<Format> {
        let start = self.start()?;
        let by_contents = match start.as_slice() {
            [b'P', b'A', b'R', b'1', 0x15 | 0x00 | 0x19, ..] => Some(Format::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Some(Format::Arrow),
            [b'P', b'K', 3, 4, ..] => {
                return Err(Error::unsupported(
                    "this is a zip archive or a workbook: unzip it, or save it as CSV",
                ));
            }
            _ => None,
        };
        if let Some(format) = options.format.or(by_contents).or_else(|| Format::named(&self.extension())) {
            return Ok(format);
        }
        let start = start_of(self.text(options)?)?;
        let mut marks = start.iter().filter(|byte| !byte.is_ascii_whitespace());
        let is_json =
            matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')));
        Ok(if is_json { Format::Json } else { Format::Csv })
    }
}
