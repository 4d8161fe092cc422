//! The engine against a plain model, and what its operations cost.

mod costs;
mod model;
mod partitions;
mod refusals;
mod samples;
mod statistics;
mod support;
mod types;
