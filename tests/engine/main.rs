//! The engine against a plain model, and what its operations cost.

mod adopt;
mod backfill;
mod changes;
mod costs;
mod disk;
mod frozen;
mod generated;
mod jobs;
mod model;
mod partitions;
mod refusals;
mod samples;
mod shared_backfill;
mod shuffle;
mod statistics;
mod support;
mod types;
