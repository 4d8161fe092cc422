//! The checksum, format version and feature flags around every JSON file of the log.

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: u32 = 1;
const OPENING: &[u8] = br#"{"crc":""#;
/// The opening, eight hex digits, a quote and a comma.
const PREFIX_LEN: usize = OPENING.len() + 10;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    #[serde(default)]
    reader_features: Vec<String>,
    #[serde(default)]
    writer_features: Vec<String>,
    body: T,
}

/// A verified file.
pub(crate) struct Opened<T> {
    pub body: T,
    /// What a writer must understand. This release knows of none.
    pub writer_features: Vec<String>,
}

pub(crate) fn seal(body: &impl Serialize) -> Result<Vec<u8>> {
    seal_with_lines(body, &[])
}

/// The lines follow the envelope's own, and its checksum covers them.
pub(crate) fn seal_with_lines(body: &impl Serialize, lines: &[Bytes]) -> Result<Vec<u8>> {
    let envelope = Envelope { format: FORMAT, reader_features: vec![], writer_features: vec![], body };
    // The envelope's own opening brace lands where the prefix has its comma.
    let mut out = vec![0; PREFIX_LEN - 1];
    serde_json::to_writer(&mut out, &envelope).map_err(|error| Error::invalid(error.to_string()))?;
    out.reserve(lines.iter().map(|line| line.len() + 1).sum());
    for line in lines {
        out.push(b'\n');
        out.extend_from_slice(line);
    }
    let prefix = prefix_for(&out[PREFIX_LEN..]);
    out[..PREFIX_LEN].copy_from_slice(&prefix);
    Ok(out)
}

pub(crate) fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<Opened<T>> {
    match bytes.split_at_checked(PREFIX_LEN) {
        Some((prefix, rest)) if prefix == prefix_for(rest) => {}
        _ => return Err(Error::corrupt("its checksum does not match")),
    }
    let first_line = &bytes[..memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())];
    let text = std::str::from_utf8(first_line).map_err(|error| Error::corrupt(error.to_string()))?;
    match serde_json::from_str::<Envelope<T>>(text) {
        Ok(envelope) => {
            envelope.check_readable()?;
            Ok(Opened { body: envelope.body, writer_features: envelope.writer_features })
        }
        Err(error) => {
            // A body from a newer release need not parse, and that is the better explanation.
            if let Ok(envelope) = serde_json::from_str::<Envelope<IgnoredAny>>(text) {
                envelope.check_readable()?;
            }
            Err(Error::corrupt(error.to_string()))
        }
    }
}

fn prefix_for(rest: &[u8]) -> Vec<u8> {
    [OPENING, format!("{:08x}\",", crc32fast::hash(rest)).as_bytes()].concat()
}

impl<T> Envelope<T> {
    fn check_readable(&self) -> Result<()> {
        let needs = match self.reader_features.first() {
            _ if self.format != FORMAT => format!("format version {}", self.format),
            Some(feature) => format!("the feature {feature:?}"),
            None => return Ok(()),
        };
        Err(Error::unsupported(format!("the table uses {needs}: upgrade Tarsia to read it")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn every_flipped_bit_is_noticed() {
        let sealed = seal(&vec![1, 2, 3]).unwrap();
        assert_eq!(open::<Vec<u8>>(&sealed).unwrap().body, [1, 2, 3]);
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(open::<Vec<u8>>(&damaged).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_file_is_unsupported_not_corrupt() {
        for rest in [r#""format":2,"body":"?"}"#, r#""format":1,"reader_features":["x"],"body":[1]}"#] {
            let file = [prefix_for(rest.as_bytes()), rest.into()].concat();
            assert_eq!(open::<Vec<u8>>(&file).err().unwrap().kind(), ErrorKind::Unsupported);
        }
    }
}
