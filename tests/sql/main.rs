//! SQL, end to end.

mod counts;
mod depth;
mod erasure;
mod fuzz;
mod scripts;
mod sessions;
mod spilling;
