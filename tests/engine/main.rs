//! The engine against a plain model, and what its operations cost.
