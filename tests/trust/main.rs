//! Races, faults, crashes and damage.

mod arrival;
mod conflicts;
mod crashes;
mod damage;
mod fuzz;
mod history;
mod memory;
mod model;
mod requests;
mod simulation;
mod vacuum;

/// A number from the environment, for runs longer than the default.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}
