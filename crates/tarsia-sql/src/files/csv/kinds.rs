//! Choosing how to read a column: the first way, in order of preference, that reads all its cells.
//!
//! More cells can only rule ways out. So if the way chosen from a file's first rows had no rival,
//! and goes on to read every cell, it is the one that the whole file would have chosen.

use arrow::datatypes::{DataType, TimeUnit};

use super::values::{self, Marks, Order};
use crate::files::options::{FileOptions, option};

/// A way to read cells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::files) enum Kind {
    Boolean,
    Integer(Marks),
    Float(Marks),
    Date(Order),
    Timestamp(Order),
    Instant,
    Time,
    Text,
    /// Text, for want of any value to go by.
    Empty,
}

const KINDS: [Kind; 15] = [
    Kind::Boolean,
    Kind::Integer(Marks::Plain),
    Kind::Float(Marks::Plain),
    Kind::Integer(Marks::Point),
    Kind::Float(Marks::Point),
    Kind::Integer(Marks::Comma),
    Kind::Float(Marks::Comma),
    Kind::Date(Order::Plain),
    Kind::Date(Order::DayFirst),
    Kind::Date(Order::MonthFirst),
    Kind::Timestamp(Order::Plain),
    Kind::Timestamp(Order::DayFirst),
    Kind::Timestamp(Order::MonthFirst),
    Kind::Instant,
    Kind::Time,
];

/// A set of [`KINDS`], a bit for each.
type Set = u16;

const INTEGERS: Set = 0b010_1010;
const NUMBERS: Set = 0b111_1110;
const POINTS: Set = 0b001_1100;
const COMMAS: Set = 0b110_0000;
const DAYS_AND_TIMESTAMPS: Set = 0b11_1111 << 7;
const DAY_FIRST: Set = 0b01_0010 << 7;
const MONTH_FIRST: Set = DAY_FIRST << 1;

fn set_of(test: impl Fn(Kind) -> bool) -> Set {
    KINDS.iter().enumerate().filter(|(_, kind)| test(**kind)).map(|(index, _)| 1 << index).sum()
}

fn first(set: Set) -> Kind {
    KINDS.get(set.trailing_zeros() as usize).copied().unwrap_or(Kind::Text)
}

impl Kind {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer(_) => DataType::Int64,
            Self::Float(_) => DataType::Float64,
            Self::Date(_) => DataType::Date32,
            Self::Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Instant => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Text | Self::Empty => DataType::Utf8,
        }
    }

    #[inline]
    pub fn accepts(self, cell: &str) -> bool {
        match self {
            Self::Boolean => values::boolean(cell).is_some(),
            Self::Integer(Marks::Plain) => values::integer(cell).is_some(),
            Self::Float(Marks::Plain) => values::float(cell).is_some(),
            Self::Integer(marks) => {
                values::plain(cell, marks).is_some_and(|cell| values::integer(&cell).is_some())
            }
            Self::Float(marks) => {
                values::plain(cell, marks).is_some_and(|cell| values::float(&cell).is_some())
            }
            Self::Date(order) => values::date(cell, order).is_some(),
            Self::Timestamp(order) => values::timestamp(cell, order).is_some(),
            Self::Instant => values::instant(cell).is_some(),
            Self::Time => values::time(cell).is_some(),
            Self::Text => true,
            Self::Empty => false,
        }
    }

    /// Whether the cell looks like data, and not like a name.
    pub(super) fn is_value(cell: &str) -> bool {
        KINDS.iter().any(|kind| kind.accepts(cell))
    }

    /// Others that need not be tried on a cell that this accepts.
    #[inline]
    fn implies(self, cell: &str) -> Set {
        match self {
            Self::Integer(Marks::Plain) if cell.len() < 16 => NUMBERS,
            Self::Integer(Marks::Plain) => INTEGERS,
            Self::Float(Marks::Plain) => 1 << 4,
            Self::Date(Order::Plain) if !cell.contains('.') => DAYS_AND_TIMESTAMPS,
            Self::Timestamp(Order::Plain) if cell.as_bytes().get(4) == Some(&b'-') => 0b111 << 10,
            _ => 0,
        }
    }

    /// Whether Arrow's own casts read what this does, and more.
    pub(super) fn is_standard(self) -> bool {
        !matches!(
            self,
            Self::Integer(Marks::Point | Marks::Comma)
                | Self::Float(Marks::Point | Marks::Comma)
                | Self::Date(Order::DayFirst | Order::MonthFirst)
                | Self::Timestamp(Order::DayFirst | Order::MonthFirst)
        )
    }
}

/// What some cells of a column have shown.
#[derive(Clone)]
pub(super) struct Evidence {
    possible: Set,
    has_values: bool,
    /// Whether the column's type is given, so that only its spelling is in question.
    is_typed: bool,
    /// The first cell that rival ways read differently, and where it is.
    pub doubt: Option<(String, String)>,
    /// Likewise, the first cell that made text of a column that mostly is not.
    pub misfit: Option<(String, String)>,
}

impl Evidence {
    pub fn new(wanted: Option<&DataType>, delimiter: u8, options: &FileOptions) -> Self {
        let fits = |kind: Kind| match (wanted, kind.data_type()) {
            (None, _) => true,
            (Some(wanted), found) if wanted.is_numeric() => found.is_numeric(),
            (Some(DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)), found) => {
                matches!(found, DataType::Date32 | DataType::Timestamp(..))
            }
            (Some(wanted), found) => *wanted == found,
        };
        let marks = match options.decimal_comma.or((delimiter == b',').then_some(false)) {
            Some(true) => POINTS,
            Some(false) => COMMAS,
            None => 0,
        };
        let orders = match options.day_first {
            Some(true) => MONTH_FIRST,
            Some(false) => {
                DAY_FIRST
                    | set_of(|kind| matches!(kind, Kind::Date(Order::Plain) | Kind::Timestamp(Order::Plain)))
            }
            None => 0,
        };
        Self {
            possible: set_of(fits) & !marks & !orders,
            has_values: false,
            is_typed: wanted.is_some(),
            doubt: None,
            misfit: None,
        }
    }

    pub fn is_text(&self) -> bool {
        self.possible == 0
    }

    #[inline]
    pub fn add(&mut self, cell: &str, place: impl FnOnce() -> String) {
        let (mut kept, mut untried) = (0, self.possible);
        while untried != 0 {
            let (bit, kind) = (1 << untried.trailing_zeros(), first(untried));
            kept |= if kind.accepts(cell) { bit | kind.implies(cell) } else { 0 };
            untried &= !(kept | bit);
        }
        // Reading a cell that no way accepts will report it, or cast it.
        if kept == 0 && self.is_typed {
            return;
        }
        (self.possible, self.has_values) = (self.possible & kept, true);
        let differs = |(side, _): (Set, Set)| match side {
            POINTS => cell.contains(['.', ',']),
            _ => values::timestamp(cell, Order::DayFirst) != values::timestamp(cell, Order::MonthFirst),
        };
        if self.doubt.is_none() && self.rivals().is_some_and(differs) {
            self.doubt = Some((cell.into(), place()));
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.possible &= later.possible;
        self.has_values |= later.has_values;
        self.doubt = self.doubt.take().or(later.doubt);
        self.misfit = self.misfit.take().or(later.misfit);
    }

    #[inline]
    fn rivals(&self) -> Option<(Set, Set)> {
        // Plain integers and dates are read alike by every way.
        let is_plain = matches!(
            first(self.possible),
            Kind::Integer(Marks::Plain) | Kind::Date(Order::Plain) | Kind::Timestamp(Order::Plain)
        );
        let both = |&(a, b): &(Set, Set)| !is_plain && self.possible & a != 0 && self.possible & b != 0;
        [(POINTS, COMMAS), (DAY_FIRST, MONTH_FIRST)].into_iter().find(both)
    }

    /// The way to read the column, unless it has a rival that `neighbours` do not rule out.
    pub fn decide(&self, delimiter: u8, neighbours: &[Self]) -> Option<Kind> {
        let Some((a, b)) = self.rivals().filter(|_| self.has_values && self.doubt.is_some()) else {
            return Some(if self.has_values || self.is_text() { first(self.possible) } else { Kind::Empty });
        };
        let has_commas = first(self.possible) != Kind::Float(Marks::Plain);
        let is_shown = |side: Set, other: Set| {
            neighbours.iter().any(|column| {
                column.has_values
                    && column.possible & side != 0
                    && column.possible & other == 0
                    && first(column.possible) == first(column.possible & side)
            })
        };
        match (a, delimiter == b';', has_commas) {
            (POINTS, true, true) => Some(b),
            (POINTS, false, false) => Some(a),
            _ => match (is_shown(a, b), is_shown(b, a)) {
                (true, false) => Some(a),
                (false, true) => Some(b),
                _ => None,
            },
        }
        .map(|side| first(self.possible & side))
    }

    /// Whether more rows could bring a doubt that these do not show.
    pub fn may_come_to_doubt(&self) -> bool {
        self.has_values && self.doubt.is_none() && self.rivals().is_some()
    }

    /// The two readings of the cell in doubt, and the option that settles it.
    pub fn question(&self) -> String {
        match self.rivals() {
            Some((POINTS, _)) => format!(
                "could have a decimal mark or a thousands mark. Say which mark is decimal with {} or --decimal ,",
                option("decimal", ".")
            ),
            _ => format!(
                "could have its day or its month first. Say which with {} or --date-order mdy",
                option("date_order", "dmy")
            ),
        }
    }
}
