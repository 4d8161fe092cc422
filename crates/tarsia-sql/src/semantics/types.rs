//! The types that DataFusion lacks, or gives nanoseconds.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};

#[derive(Debug)]
pub(crate) struct Types {
    pub zone: Arc<str>,
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType as Sql;
        let data_type = match sql_type {
            Sql::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
                DataType::Timestamp(TimeUnit::Microsecond, Some(self.zone.clone()))
            }
            Sql::Timestamp(None, _) | Sql::Datetime(None) | Sql::TimestampNtz(None) => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            Sql::Time(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            Sql::Int16 => DataType::Int16,
            Sql::Int32 => DataType::Int32,
            Sql::Int64 => DataType::Int64,
            Sql::UInt8 => DataType::UInt8,
            Sql::UInt16 => DataType::UInt16,
            Sql::UInt32 => DataType::UInt32,
            Sql::UInt64 => DataType::UInt64,
            Sql::Float32 => DataType::Float32,
            Sql::Float64 | Sql::Float(ExactNumberInfo::Precision(25..)) => DataType::Float64,
            Sql::Varchar(Some(_))
            | Sql::Char(Some(_))
            | Sql::Nvarchar(Some(_))
            | Sql::CharacterVarying(Some(_))
            | Sql::String(Some(_)) => {
                return not_impl_err!("the length in {sql_type} would not be enforced: use STRING");
            }
            Sql::JSON | Sql::JSONB => {
                return not_impl_err!("text would not be checked to be JSON: use STRING");
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
