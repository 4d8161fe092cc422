//! What the test binaries share.

pub mod compiler;
pub mod intercept;
pub mod scripts;
