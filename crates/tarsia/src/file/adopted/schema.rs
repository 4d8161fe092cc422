//! What a page map holds to decode an adopted column: its Parquet schema, and codecs.

use std::sync::Arc;

use parquet::basic::{Compression, LogicalType};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter};
use parquet::schema::types::{SchemaDescPtr, SchemaDescriptor, Type, TypePtr};

use crate::{Error, Result};

/// A footer ends with its length and the magic number.
pub(super) const TAIL_BYTES: usize = 8;

/// The schema of a file that has only this top-level column.
pub(super) fn alone(column: &TypePtr) -> Result<SchemaDescPtr> {
    let root = Type::group_type_builder("schema").with_fields(vec![writable(column)?]).build()?;
    Ok(Arc::new(SchemaDescriptor::new(Arc::new(root))))
}

/// Drops annotations that are newer than the `parquet` crate, which ignores but cannot write them.
fn writable(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let is_unknown = matches!(info.logical_type_ref(), Some(LogicalType::_Unknown { .. }));
    Ok(Arc::new(match &**node {
        Type::PrimitiveType { physical_type, type_length, .. } if is_unknown => {
            let leaf = Type::primitive_type_builder(info.name(), *physical_type).with_length(*type_length);
            leaf.with_repetition(info.repetition()).build()?
        }
        Type::PrimitiveType { .. } => return Ok(node.clone()),
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(writable).collect::<Result<_>>()?;
            if is_unknown {
                let group = Type::group_type_builder(info.name()).with_fields(fields);
                group.with_repetition(info.repetition()).build()?
            } else {
                Type::GroupType { basic_info: info.clone(), fields }
            }
        }
    }))
}

/// Parquet's `FileMetaData`, without row groups.
pub(in crate::file) fn write(schema: &SchemaDescPtr) -> Result<Vec<u8>> {
    let (about, mut footer) = (FileMetaData::new(2, 0, None, None, schema.clone(), None), Vec::new());
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(about, Vec::new())).finish()?;
    footer.truncate(footer.len() - TAIL_BYTES);
    Ok(footer)
}

pub(in crate::file) fn read(bytes: &[u8]) -> Result<SchemaDescPtr> {
    Ok(ParquetMetaDataReader::decode_metadata(bytes)?.file_metadata().schema_descr_ptr())
}

/// In the order of Parquet's own numbers for them.
fn codecs() -> [Compression; 8] {
    use Compression::*;
    let (gzip, brotli, zstd) = Default::default();
    [UNCOMPRESSED, SNAPPY, GZIP(gzip), LZO, BROTLI(brotli), LZ4, ZSTD(zstd), LZ4_RAW]
}

pub(super) fn codec_number(codec: Compression) -> Result<u8> {
    let same = |known: &Compression| std::mem::discriminant(known) == std::mem::discriminant(&codec);
    let number = codecs().iter().position(same).map(|number| number as u8);
    number.ok_or_else(|| Error::unsupported(format!("the codec {codec} cannot be read")))
}

pub(in crate::file) fn codec(number: u8) -> Result<Compression> {
    let codec = codecs().get(usize::from(number)).copied();
    codec.ok_or_else(|| Error::corrupt("its page map names an unknown codec"))
}
