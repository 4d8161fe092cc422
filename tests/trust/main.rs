//! Races, faults, crashes and damage.
