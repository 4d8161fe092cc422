//! The data that `benches/compare/breadth/inputs.py` wrote, in memory.

use std::fs::File;
use std::path::PathBuf;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use arrow::ipc::reader::FileReader;

use crate::Result;

pub struct Inputs {
    pub folder: PathBuf,
    pub whole: Vec<RecordBatch>,
    pub extra: Vec<RecordBatch>,
    pub keyed: Vec<RecordBatch>,
    pub shuffled: Vec<RecordBatch>,
    pub mixed: Vec<RecordBatch>,
    pub picks: Vec<u64>,
}

impl Inputs {
    pub fn read(folder: PathBuf) -> Result<Self> {
        let read = |name: &str| -> Result<Vec<RecordBatch>> {
            let file = File::open(folder.join(name).with_extension("arrow"))?;
            Ok(FileReader::try_new(file, None)?.collect::<std::result::Result<_, _>>()?)
        };
        Ok(Self {
            whole: read("whole")?,
            extra: read("extra")?,
            keyed: read("keyed")?,
            shuffled: read("shuffled")?,
            mixed: read("mixed")?,
            picks: read("picks")?[0].column(0).as_primitive::<UInt64Type>().values().to_vec(),
            folder,
        })
    }
}
