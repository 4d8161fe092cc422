//! Tests that run the `tarsia` command.

#![allow(clippy::unwrap_used)]

mod export;
mod import;
mod output;
mod sandbox;
