//! Where the new values of one segment's positions are held.

use super::held::Place;

/// A position, and the batch and row that hold its new values.
pub(super) type Cell = (u32, u32, u32);

/// Distinct positions in any order. Their values mostly lie in runs, so a cell takes little more than its position.
#[derive(Clone, Default)]
pub(super) struct Cells {
    positions: Vec<u32>,
    /// A batch, a row, and how many rows from there on belong to the next positions.
    runs: Vec<(u32, u32, u32)>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// Adds positions whose values lie in consecutive rows.
    pub fn push(&mut self, (batch, row): Place, positions: impl ExactSizeIterator<Item = u32>) {
        self.runs.push((batch as u32, row as u32, positions.len() as u32));
        self.positions.extend(positions);
    }

    /// By position. All are below `rows`.
    pub fn sorted(self, rows: u32) -> Vec<Cell> {
        let mut cells = Vec::with_capacity(self.len());
        if self.len() < rows as usize / 16 || self.positions.is_sorted() {
            self.each_run().for_each(|run| cells.extend(run));
            cells.sort_unstable_by_key(|cell| cell.0);
            return cells;
        }
        const NONE: Cell = (u32::MAX, 0, 0);
        cells.resize(rows as usize, NONE);
        self.each_run().flatten().for_each(|cell| cells[cell.0 as usize] = cell);
        if self.len() < cells.len() {
            cells.retain(|cell| cell.0 != NONE.0);
            cells.shrink_to_fit();
        }
        cells
    }

    fn each_run(&self) -> impl Iterator<Item = impl Iterator<Item = Cell>> {
        let mut rest = self.positions.as_slice();
        self.runs.iter().map(move |&(batch, row, len)| {
            let positions = rest.split_off(..len as usize).unwrap_or_default();
            positions.iter().zip(row..row + len).map(move |(&position, row)| (position, batch, row))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_come_by_position_however_many_and_however_ordered() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, is_shuffled) in [0, 30, 600, 1000].into_iter().flat_map(|n| [(n, false), (n, true)]) {
            let mut positions = rng.choose_multiple(0..1000, count);
            if is_shuffled {
                rng.shuffle(&mut positions)
            } else {
                positions.sort()
            }
            let (mut cells, mut expected) = (Cells::default(), Vec::new());
            for (run, batch) in positions.chunks(7).zip(0..) {
                let row = rng.u32(..50);
                cells.push((batch as usize, row as usize), run.iter().copied());
                expected.extend(run.iter().zip(row..).map(|(&position, row)| (position, batch, row)));
            }
            expected.sort();
            assert_eq!(cells.sorted(1000), expected);
        }
    }
}
