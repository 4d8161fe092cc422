//! What SET changes.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::registry::FunctionRegistry;
use tarsia::{Error, Result};

use crate::error::OrError;
use crate::spilling::{Budget, Pool, available_memory};

#[derive(Default)]
pub(crate) struct Settings {
    pub full_scan_allowed: bool,
    /// For the next write.
    pub request_id: Option<String>,
    memory_limit: Option<usize>,
    state: Option<SessionState>,
    runtime: Option<Arc<RuntimeEnv>>,
}

impl Settings {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "tarsia.allow_full_scan" => {
                let wrong = |_| Error::invalid(format!("{name} takes true or false, not {value:?}"));
                self.full_scan_allowed = value.to_lowercase().parse().map_err(wrong)?;
            }
            "tarsia.memory_limit" => (self.memory_limit, self.runtime) = (Some(parse_bytes(value)?), None),
            "tarsia.request_id" => self.request_id = Some(value.into()),
            "timezone" | "time.zone" | "time_zone" => {
                self.set_datafusion("datafusion.execution.time_zone", value)?
            }
            _ if name.starts_with("datafusion.execution.") || name.starts_with("datafusion.optimizer.") => {
                self.set_datafusion(name, value)?
            }
            _ if name.starts_with("hive.") || name.starts_with("odps.") => {}
            _ => return Err(Error::invalid(format!("there is no setting {name:?}"))),
        }
        Ok(())
    }

    fn set_datafusion(&mut self, name: &str, value: &str) -> Result<()> {
        let mut state = self.state();
        state.config_mut().options_mut().set(name, value).or_error()?;
        let options = state.config_options().clone();
        let updated: Vec<_> = state
            .scalar_functions()
            .values()
            .filter_map(|function| function.inner().with_updated_config(&options))
            .collect();
        for function in updated {
            state.register_udf(Arc::new(function)).or_error()?;
        }
        self.state = Some(state);
        Ok(())
    }

    pub fn state(&self) -> SessionState {
        self.state.clone().unwrap_or_else(crate::semantics::default_state)
    }

    pub fn budget(&self) -> Budget {
        Budget(self.memory_limit.unwrap_or_else(|| available_memory() / 2))
    }

    pub fn runtime(&mut self) -> Arc<RuntimeEnv> {
        let budget = self.budget();
        let build = || {
            let pool = Arc::new(Pool::new(budget));
            RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap_or_default()
        };
        self.runtime.get_or_insert_with(build).clone()
    }
}

/// Reads `2GB`, `512 MiB` or a plain number. Units are powers of 1024.
fn parse_bytes(text: &str) -> Result<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number * 1024f64.powi(power as i32) >= f64::from(1 << 20) => {
            Ok((number * 1024f64.powi(power as i32)) as usize)
        }
        _ => Err(Error::invalid(format!(
            "the memory limit {text:?} is not a size of at least 1MB, such as '4GB'"
        ))),
    }
}
