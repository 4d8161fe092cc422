//! The table properties that change what Tarsia does. Any other is kept as the user's own note.

use std::collections::BTreeMap;

use crate::format::{Calendar, Period};
use crate::{Error, Result};

/// When `false`, an update deletes and re-inserts rows instead of writing sidecars.
pub const DATA_EVOLUTION: &str = "data.evolution.enable";
/// When `true`, reads and changes need a filter that limits partitions.
pub const REQUIRE_PARTITION_FILTER: &str = "require_partition_filter";
/// Where a day starts, for a table that is partitioned by time. Fixed at creation.
pub const TIME_ZONE: &str = "partition.time_zone";

const FORMAT_VERSION: &str = "table.format.version";

/// What other systems act on. As a note, one would promise that data expires or is protected.
const NOT_ENFORCED: [&str; 9] = [
    "lifecycle",
    "retention",
    "ttl",
    "expiration_timestamp",
    "partition_expiration_days",
    "immutable",
    "delta.appendonly",
    "kms_key_name",
    "primary-key",
];

/// Checks the values of known properties, and gives their names in lower case.
pub(crate) fn validate(properties: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let check = |(name, value): (&String, &String)| {
        let known = name.to_lowercase();
        let wrong =
            |takes| Err(Error::invalid(format!("the property {name:?} takes {takes}, not {value:?}")));
        match known.as_str() {
            DATA_EVOLUTION | REQUIRE_PARTITION_FILTER if value.to_lowercase().parse::<bool>().is_err() => {
                return wrong("'true' or 'false'");
            }
            FORMAT_VERSION if value != "2" => return wrong("'2'"),
            TIME_ZONE => drop(Calendar::new(Period::Day, value)?),
            DATA_EVOLUTION | REQUIRE_PARTITION_FILTER | FORMAT_VERSION => {}
            other if NOT_ENFORCED.contains(&other) => {
                return Err(Error::unsupported(format!(
                    "the property {name:?} would not be enforced: leave it out"
                )));
            }
            _ if ["tarsia.", "data.evolution", "partition.", "require_partition"]
                .iter()
                .any(|ours| known.starts_with(ours)) =>
            {
                return Err(Error::invalid(format!("unknown table property {name:?}")));
            }
            _ => return Ok((name.clone(), value.clone())),
        }
        Ok((known, value.clone()))
    };
    properties.iter().map(check).collect()
}
