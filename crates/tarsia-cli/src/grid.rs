//! Drawing text as a table that fits a terminal.

use ::console::{Term, measure_text_width, truncate_str};

use crate::text::escaped;

/// No column is cut narrower. Columns are left out instead.
const NARROWEST: usize = 20;
/// A space on each side of a cell, and a rule.
const PADDING: usize = 3;

/// The width of standard output, if that is a terminal.
pub(crate) fn terminal_width() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

pub(crate) struct Grid {
    /// For each column, whether its cells go on the right.
    on_right: Vec<bool>,
    header: Vec<Vec<String>>,
    rows: Vec<Vec<String>>,
}

fn line_of(cells: impl IntoIterator<Item = String>) -> Vec<String> {
    cells.into_iter().map(|cell| escaped(&cell)).collect()
}

impl Grid {
    /// Takes each column's name, and whether its cells go on the right.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let (names, on_right) = columns.into_iter().map(|(name, on_right)| (escaped(name), on_right)).unzip();
        Self { on_right, header: vec![names], rows: Vec::new() }
    }

    pub fn push_header(&mut self, cells: impl IntoIterator<Item = String>) {
        self.header.push(line_of(cells));
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(line_of(cells));
    }

    /// Stands for rows that are left out.
    pub fn push_gap(&mut self) {
        self.rows.push(vec!["·".into(); self.on_right.len()]);
    }

    /// The columns to show and their widths. `None` stands for those in the middle that do not fit.
    fn fit(&self, room: Option<usize>) -> Vec<(Option<usize>, usize)> {
        let lines = || self.header.iter().chain(&self.rows);
        let widest =
            |column: usize| lines().map(|line| measure_text_width(&line[column])).max().unwrap_or_default();
        let mut shown: Vec<_> =
            (0..self.on_right.len()).map(|column| (Some(column), widest(column))).collect();
        let Some(room) = room else { return shown };
        let total = |shown: &[(Option<usize>, usize)], cap: usize| {
            1 + shown.iter().map(|(_, width)| cap.min(*width) + PADDING).sum::<usize>()
        };
        if total(&shown, NARROWEST) > room && shown.len() > 2 {
            let ends = |count: usize| {
                [&shown[..count.div_ceil(2)], &[(None, 1)], &shown[shown.len() - count / 2..]].concat()
            };
            let count = (2..shown.len()).take_while(|&count| total(&ends(count), NARROWEST) <= room).last();
            shown = ends(count.unwrap_or(1));
        }
        let cap = (1..=room).take_while(|&cap| total(&shown, cap) <= room).last().unwrap_or(1);
        shown.into_iter().map(|(column, width)| (column, width.min(cap))).collect()
    }

    /// The table in at most `room` columns of a terminal, and a line on the columns that it leaves out.
    pub fn draw(&self, room: Option<usize>) -> String {
        let shown = self.fit(room);
        let rule = |left: &str, middle: &str, right: &str| {
            let parts: Vec<_> = shown.iter().map(|(_, width)| "─".repeat(width + 2)).collect();
            format!("{left}{}{right}\n", parts.join(middle))
        };
        let draw_line = |line: &Vec<String>| {
            let cell = |&(column, width): &(Option<usize>, usize)| {
                let text = column.map_or("…", |column| &line[column]);
                let text = if measure_text_width(text) > width {
                    truncate_str(text, width, "…")
                } else {
                    text.into()
                };
                let gap = " ".repeat(width.saturating_sub(measure_text_width(&text)));
                if column.is_some_and(|column| self.on_right[column]) {
                    format!("│ {gap}{text} ")
                } else {
                    format!("│ {text}{gap} ")
                }
            };
            shown.iter().map(cell).collect::<String>() + "│\n"
        };
        let mut out = rule("┌", "┬", "┐");
        out.extend(self.header.iter().map(draw_line));
        out.extend((!self.rows.is_empty()).then(|| rule("├", "┼", "┤")));
        out.extend(self.rows.iter().map(draw_line));
        out += &rule("└", "┴", "┘");
        if shown.iter().any(|(column, _)| column.is_none()) {
            out += &format!("{} of {} columns shown\n", shown.len() - 1, self.on_right.len());
        }
        out
    }
}
