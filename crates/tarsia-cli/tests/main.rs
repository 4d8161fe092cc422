//! Tests that run the `tarsia` command.

#![allow(clippy::unwrap_used)]

mod adopt;
mod bad_input;
mod examples;
mod export;
mod import;
mod output;
mod processes;
mod sandbox;
