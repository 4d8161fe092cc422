//! SQL and the command line.
