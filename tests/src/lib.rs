//! What the test binaries share.

pub mod intercept;
pub mod scripts;
