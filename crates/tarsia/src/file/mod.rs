//! Parquet in and out, through the page map.
//!
//! Flat columns, vectors and lists of numbers take the `direct` path between page bytes and Arrow buffers.
//! Every other type goes through the `stock` encoder and decoder of the `parquet` crate.
//! Both write ordinary Parquet. The stock decoder also reads `adopted` files.

mod adopted;
pub(crate) mod bitmap;
mod chunk;
mod direct;
mod frame;
mod map;
mod pages;
mod reader;
mod staging;
mod stock;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use adopted::Foreign;
pub(crate) use direct::pack_text;
pub(crate) use reader::{Column, Files};
pub(crate) use staging::{FOLDERS, Kind, Staging, stamp_of};
pub(crate) use stock::check_writable;
pub(crate) use writer::FileWriter;
