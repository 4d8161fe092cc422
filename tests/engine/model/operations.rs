//! Each operation, done to a transaction and to the oracle.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, sort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, SchemaRef};
use fastrand::Rng;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tarsia::{
    Change, Filter, NewColumn, NewValue, Optimize, Overwrite, ROW_ID, Result, Sorter, Transaction, computed,
};

use tarsia_tests::compiler::generation;

use super::plain::{Cell, Column, Condition, ID, PART, Plain, Row, cells, random_cell, rows_of};
use crate::support::ints;

pub struct Driver {
    pub rng: Rng,
    pub plain: Plain,
    pub versions: BTreeMap<u64, Plain>,
    pub partitioned: bool,
    pub evolves: bool,
    /// The last identity given to a row or a column.
    pub counter: u64,
    pub next_id: i64,
}

struct SortInMemory;

impl Sorter for SortInMemory {
    fn sort(
        &self,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        by: &[usize],
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let by = by[0];
        let sorted = async move {
            let all = concat_batches(&schema, &batches.try_collect::<Vec<_>>().await?)?;
            Ok(take_record_batch(&all, &sort_to_indices(all.column(by), None, None)?)?)
        };
        Ok(stream::once(sorted).boxed())
    }
}

fn mix(cell: Cell, column: usize) -> Cell {
    Some((cell? * 7 + 3) % if column == PART { 4 } else { 100 })
}

impl Driver {
    pub async fn step(&mut self, txn: &mut Transaction) {
        match self.rng.u8(..44) {
            _ if self.plain.rows.len() < 10 && self.rng.bool() => self.append(txn).await,
            0..=3 => self.append(txn).await,
            4..=11 => self.update(txn).await,
            12..=17 => self.change_rows(txn).await,
            // Enough small patches of one column to call for a fold.
            18 | 19 => {
                let columns = self.columns_to_set();
                for _ in 0..9 {
                    let id = self.rng.choice(&self.plain.rows).map(|row| row.cells[ID]);
                    self.set(txn, &columns, Condition::In(ID, id.into_iter().collect())).await;
                }
            }
            20..=22 => self.delete(txn).await,
            23..=27 => self.alter(txn),
            28 | 29 => self.overwrite(txn).await,
            30..=32 => self.optimize(txn).await,
            33 | 34 => self.restore(txn).await,
            35..=37 => self.restore_columns(txn).await,
            38 | 39 if self.partitioned => self.clone_or_drop_partition(txn).await,
            40..=43 => self.generate(txn).await,
            _ => self.update(txn).await,
        }
        self.plain.derive();
    }

    /// Adds a generated column or changes one, often so that it reads another.
    async fn generate(&mut self, txn: &mut Transaction) {
        let (width, identity) = (self.plain.columns.len(), self.identity());
        let generated: Vec<_> = (0..width).filter(|&at| self.plain.columns[at].formula.is_some()).collect();
        let changes = width >= 8 || generated.len() >= 3 || self.rng.u8(..4) == 0;
        let index = self.rng.choice(&generated).filter(|_| changes).map_or(width, |&index| index);
        if index >= 8 {
            return;
        }
        let mut inputs = vec![self.rng.usize(..index)];
        let earlier = generated.iter().copied().rfind(|&other| other < index);
        inputs.push(earlier.unwrap_or_else(|| self.rng.usize(..index)));
        let (number, inputs) = (self.rng.i64(0..100), inputs.iter().map(|&at| &self.plain.columns[at]));
        let how = generation(number, &inputs.clone().map(|input| input.name.as_str()).collect::<Vec<_>>());
        let formula = Some((number, inputs.map(|input| input.identity).collect()));
        if index == width {
            let (name, data_type) = (self.free_name(), DataType::Int32);
            txn.add_generated_column(&NewColumn::new(&name, data_type.clone()), &how).await.unwrap();
            self.add_column(Column { identity, name, data_type, default: None, formula });
        } else {
            txn.set_expression(&self.plain.columns[index].name, &how).await.unwrap();
            self.plain.columns[index].formula = formula;
        }
        (0..self.plain.rows.len()).for_each(|row| self.note_update(row, &[index]));
    }

    /// Few names, so that those of dropped and renamed columns come round again.
    fn free_name(&mut self) -> String {
        let free =
            ('a'..='j').map(String::from).filter(|name| self.plain.columns.iter().all(|c| c.name != *name));
        self.rng.choice(free.collect::<Vec<_>>()).unwrap()
    }

    fn identity(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// New rows, and a batch of them with its columns shuffled and some defaults left out.
    fn new_rows(&mut self, most: usize, partition: Option<Cell>) -> (Vec<Row>, RecordBatch) {
        let width = self.plain.columns.len();
        let mut given: Vec<_> = (0..width).collect();
        given.retain(|&column| self.plain.columns[column].default.is_none() || self.rng.bool());
        given.retain(|&column| self.plain.columns[column].formula.is_none());
        self.rng.shuffle(&mut given);
        let mut rows = Vec::new();
        for _ in 0..self.rng.usize(..=most) {
            let mut cells: Vec<_> = self.plain.columns.iter().map(|column| column.default).collect();
            given.iter().for_each(|&column| cells[column] = random_cell(&mut self.rng, column));
            (cells[ID], cells[PART]) = (Some(self.next_id), partition.unwrap_or(cells[PART]));
            self.next_id += 1;
            rows.push(Row { identity: self.identity(), cells });
        }
        let batch = self.plain.batch(&rows, &given);
        (rows, batch)
    }

    async fn append(&mut self, txn: &mut Transaction) {
        let (rows, batch) = self.new_rows(50, None);
        let middle = self.rng.usize(..=rows.len());
        txn.append(vec![batch.slice(0, middle), batch.slice(middle, rows.len() - middle)]).await.unwrap();
        self.plain.rows.extend(rows);
    }

    fn columns_to_set(&mut self) -> Vec<usize> {
        let mut columns: Vec<_> = (PART + 1..self.plain.columns.len()).collect();
        columns.retain(|&column| self.plain.columns[column].formula.is_none());
        self.rng.shuffle(&mut columns);
        columns.truncate(self.rng.usize(1..4));
        columns.extend((columns.is_empty() || self.rng.u8(..8) == 0).then_some(PART));
        columns
    }

    fn note_update(&mut self, row: usize, columns: &[usize]) {
        if !self.evolves || self.partitioned && columns.contains(&PART) {
            self.plain.rows[row].identity = self.identity();
            self.plain.ordered = false;
        }
    }

    async fn update(&mut self, txn: &mut Transaction) {
        let (columns, condition) = (self.columns_to_set(), Condition::random(&mut self.rng, &self.plain));
        self.set(txn, &columns, condition).await;
    }

    async fn set(&mut self, txn: &mut Transaction, columns: &[usize], condition: Condition) {
        let (before, mut values) = (self.plain.clone(), Vec::new());
        let matching = (0..before.rows.len()).filter(|&row| condition.holds(&before.rows[row].cells));
        let matching: Vec<_> = matching.collect();
        for &index in columns {
            let (column, constant) = (before.columns[index].clone(), random_cell(&mut self.rng, index));
            let input = self.rng.bool().then(|| self.rng.usize(..before.columns.len()));
            for &row in &matching {
                self.plain.rows[row].cells[index] =
                    input.map_or(constant, |input| mix(before.rows[row].cells[input], index));
            }
            let value = match input {
                None => NewValue::Constant(column.value(constant)),
                Some(input) => NewValue::Computed(computed(&[&before.columns[input].name], move |batch| {
                    Ok(column.array(cells(batch.column(0)).into_iter().map(|cell| mix(cell, index))))
                })),
            };
            values.push((before.columns[index].name.as_str(), value));
        }
        matching.iter().for_each(|&row| self.note_update(row, columns));
        let matched = txn.progress().rows_matched;
        txn.update(&values, &condition.filter(&before)).await.unwrap();
        assert_eq!(txn.progress().rows_matched - matched, matching.len() as u64);
        self.plain.derive();
    }

    async fn change_rows(&mut self, txn: &mut Transaction) {
        let listed = rows_of(&txn.snapshot().scan().columns(["id", ROW_ID]).collect().await.unwrap());
        let address: HashMap<_, _> = listed.iter().map(|row| (row[0], row[1].unwrap() as u64)).collect();
        if self.rng.u8(..5) == 0 {
            // The addresses now need translating.
            self.optimize(txn).await;
        }
        let mut order: Vec<_> = (0..self.plain.rows.len()).collect();
        self.rng.shuffle(&mut order);
        order.truncate(self.rng.choice([3, 20, usize::MAX]).unwrap());

        let mut sets = [self.columns_to_set(), self.columns_to_set()];
        if self.rng.bool() || sets.iter().any(|set| set.contains(&PART)) {
            sets[1] = sets[0].clone();
        }
        let (mixed, mut changes, mut deleted) = (self.rng.bool(), Vec::new(), Vec::new());
        for chunk in order.chunks(self.rng.usize(2..20)) {
            let ids: Vec<_> = chunk.iter().map(|&row| self.plain.rows[row].cells[ID]).collect();
            let rows = UInt64Array::from_iter_values(ids.iter().map(|id| address[id]));
            if mixed && self.rng.u8(..4) == 0 {
                deleted.extend(ids);
                changes.push(Change::delete(rows));
                continue;
            }
            let set = self.rng.choice(&sets).unwrap();
            for &row in chunk {
                for &column in set {
                    self.plain.rows[row].cells[column] = random_cell(&mut self.rng, column);
                }
                self.note_update(row, set);
            }
            let updated: Vec<_> = chunk.iter().map(|&row| self.plain.rows[row].clone()).collect();
            changes.push(Change::update(rows, self.plain.batch(&updated, set)));
        }
        self.plain.rows.retain(|row| !deleted.contains(&row.cells[ID]));
        if mixed {
            let (rows, batch) = self.new_rows(10, None);
            changes.insert(self.rng.usize(..=changes.len()), Change::Insert(batch));
            self.plain.rows.extend(rows);
        }
        txn.change_rows(stream::iter(changes).map(Ok).boxed()).await.unwrap();
    }

    async fn delete(&mut self, txn: &mut Transaction) {
        let condition = Condition::random(&mut self.rng, &self.plain);
        txn.delete(&condition.filter(&self.plain)).await.unwrap();
        self.plain.rows.retain(|row| !condition.holds(&row.cells));
    }

    fn add_column(&mut self, column: Column) {
        self.plain.rows.iter_mut().for_each(|row| row.cells.push(column.default));
        self.plain.columns.push(column);
    }

    fn alter(&mut self, txn: &mut Transaction) {
        use DataType as T;
        let (width, identity) = (self.plain.columns.len(), self.identity());
        let name = self.free_name();
        let index = self.rng.usize(PART + 1..width.max(PART + 2));
        if width < 4 || width < 8 && self.rng.u8(..3) == 0 {
            let data_type = self.rng.choice([T::Int16, T::Int32, T::Float32, T::Utf8]).unwrap();
            let default = self.rng.bool().then(|| self.rng.i64(0..100));
            let column = Column { identity, name, data_type, default, formula: None };
            let new = NewColumn::new(&column.name, column.data_type.clone());
            let new = if default.is_some() { new.with_default(column.value(default)) } else { new };
            txn.add_columns(&[new]).unwrap();
            return self.add_column(column);
        }
        let mut formulas = self.plain.columns.iter().filter_map(|column| column.formula.as_ref());
        let is_input = formulas.any(|(_, inputs)| inputs.contains(&self.plain.columns[index].identity));
        let column = &mut self.plain.columns[index];
        match self.rng.u8(..4) {
            0 | 2 | 3 if is_input => {
                assert!(txn.drop_column(&column.name).unwrap_err().to_string().contains("reads it"))
            }
            0 => {
                txn.drop_column(&column.name).unwrap();
                self.plain.columns.remove(index);
                self.plain.rows.iter_mut().for_each(|row| _ = row.cells.remove(index));
            }
            1 => {
                txn.rename_column(&column.name, &name).unwrap();
                column.name = name;
            }
            _ => {
                column.data_type = match &column.data_type {
                    T::Int16 => T::Int32,
                    T::Int32 => self.rng.choice([T::Int64, T::Float64, T::Decimal128(12, 1)]).unwrap(),
                    T::Int64 | T::Decimal128(..) => T::Decimal128(24, 2),
                    T::Float32 | T::Float64 => T::Float64,
                    T::Utf8 => T::Dictionary(T::Int8.into(), T::Utf8.into()),
                    _ => T::Utf8View,
                };
                txn.widen_column(&column.name, &column.data_type).unwrap();
            }
        }
    }

    async fn overwrite(&mut self, txn: &mut Transaction) {
        let (kind, partition) = (self.rng.u8(..8), random_cell(&mut self.rng, PART));
        if kind == 0 {
            self.plain.generation += 1;
            for index in 0..self.plain.columns.len() {
                (self.plain.columns[index].identity, self.plain.columns[index].default) =
                    (self.identity(), None);
                self.plain.columns[index].formula = None;
            }
        }
        let (rows, batch) = self.new_rows(if kind < 2 { 40 } else { 6 }, (kind > 3).then_some(partition));
        let what = match kind {
            0 => Overwrite::Table(Arc::new(super::schema_of(&self.plain))),
            1 => Overwrite::All,
            2 | 3 => Overwrite::WrittenPartitions,
            _ => Overwrite::Where(Condition::partition(partition).filter(&self.plain)),
        };
        txn.overwrite(batch, &what).await.unwrap();
        self.plain.rows.retain(|old| match what {
            Overwrite::Where(_) => old.cells[PART] != partition,
            Overwrite::WrittenPartitions => {
                self.partitioned && rows.iter().all(|new| new.cells[PART] != old.cells[PART])
            }
            _ => false,
        });
        self.plain.rows.extend(rows);
    }

    async fn optimize(&mut self, txn: &mut Transaction) {
        let how = self.rng.choice([Optimize::Auto, Optimize::Columns, Optimize::Full]).unwrap();
        let filter = match self.partitioned && self.rng.bool() {
            true => Condition::partition(random_cell(&mut self.rng, PART)).filter(&self.plain),
            false => Filter::ALL,
        };
        txn.optimize(how, &filter, Some(&SortInMemory)).await.unwrap();
        self.plain.ordered &= how == Optimize::Columns;
    }

    fn recent_version(&mut self) -> (u64, Plain) {
        let reach = self.rng.choice([4, 12, usize::MAX]).unwrap();
        let (&version, plain) = self.rng.choice(self.versions.iter().rev().take(reach)).unwrap();
        (version, plain.clone())
    }

    async fn restore(&mut self, txn: &mut Transaction) {
        let (version, old) = self.recent_version();
        txn.restore(version).await.unwrap();
        self.plain = Plain { generation: self.plain.generation, ..old };
    }

    async fn restore_columns(&mut self, txn: &mut Transaction) {
        let ((version, old), condition) =
            (self.recent_version(), Condition::random(&mut self.rng, &self.plain));
        let source = self.rng.usize(PART + 1..old.columns.len());
        let then = &old.columns[source];
        let kept = self.plain.columns.iter().position(|column| column.identity == then.identity);
        let name = kept.map_or(&then.name, |index| &self.plain.columns[index].name).clone();
        if kept.is_none()
            && (self.plain.columns.len() >= 8 || self.plain.columns.iter().any(|c| c.name == name))
        {
            return;
        }
        let outcome = txn.restore_columns(version, &[&name], &condition.filter(&self.plain)).await;
        if old.generation != self.plain.generation {
            return assert!(outcome.unwrap_err().to_string().contains("replaced"));
        } else if !self.evolves {
            return assert!(outcome.unwrap_err().to_string().contains("data.evolution.enable"));
        } else if kept.is_some_and(|index| self.plain.columns[index].formula.is_some()) {
            return assert!(outcome.unwrap_err().to_string().contains("is generated"));
        }
        outcome.unwrap();
        let target = kept.unwrap_or(self.plain.columns.len());
        if kept.is_none() {
            let identity = self.identity();
            self.add_column(Column { identity, formula: None, ..then.clone() });
        }
        let values: HashMap<_, _> = old.rows.iter().map(|row| (row.identity, row.cells[source])).collect();
        for row in self.plain.rows.iter_mut().filter(|row| condition.holds(&row.cells)) {
            row.cells[target] = values.get(&row.identity).copied().unwrap_or(row.cells[target]);
        }
    }

    async fn clone_or_drop_partition(&mut self, txn: &mut Transaction) {
        let (from, to) = (random_cell(&mut self.rng, PART), random_cell(&mut self.rng, PART));
        let mut clones: Vec<_> =
            self.plain.rows.iter().filter(|row| row.cells[PART] == from).cloned().collect();
        let target = Condition::partition(to).filter(&self.plain);
        self.plain.rows.retain(|row| row.cells[PART] != to);
        if from == to || clones.is_empty() {
            return txn.drop_partitions(&target).await.unwrap();
        }
        let named = |cell| [("p", self.plain.columns[PART].value(cell))];
        txn.clone_partition(&named(from), &named(to), true).await.unwrap();

        // The oracle tells rows apart by their ids.
        let shift = self.next_id;
        self.next_id *= 2;
        let shifted = computed(&["id"], move |batch| {
            Ok(ints(cells(batch.column(0)).into_iter().flatten().map(|id| id + shift)))
        });
        txn.update(&[("id", NewValue::Computed(shifted))], &target).await.unwrap();
        for row in &mut clones {
            row.identity = self.identity();
            (row.cells[ID], row.cells[PART]) = (row.cells[ID].map(|id| id + shift), to);
        }
        self.plain.rows.extend(clones);
    }
}
