//! What DataFusion's operators ask before they hold more.

use std::fmt;
use std::sync::Mutex;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use tarsia::task::lock;

use super::Budget;

/// An aggregate emits all that it holds as one batch, in which a column of text has 2 GiB at most.
const AGGREGATE_BYTES: usize = 3 << 29;

/// DataFusion's own pools let a sort fill them, and then refuse it the memory to spill with, or
/// even one batch. This one has operators spill early, and always lets them make progress.
#[derive(Debug)]
pub(crate) struct Pool {
    budget: Budget,
    taken: Mutex<Taken>,
}

/// By the operators that can spill, and by the others, among which are the merges of a sort.
#[derive(Debug, Default)]
struct Taken {
    spillable: Tally,
    unspillable: Tally,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    consumers: usize,
    bytes: usize,
}

impl Taken {
    fn like(&mut self, consumer: &MemoryConsumer) -> &mut Tally {
        if consumer.can_spill() { &mut self.spillable } else { &mut self.unspillable }
    }

    fn bytes(&self) -> usize {
        self.spillable.bytes + self.unspillable.bytes
    }
}

impl Pool {
    pub fn new(budget: Budget) -> Self {
        Self { budget, taken: Mutex::default() }
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a pool of {} bytes", self.budget.0)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "tarsia"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        lock(&self.taken).like(consumer).consumers += 1;
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        lock(&self.taken).like(consumer).consumers -= 1;
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        lock(&self.taken).like(reservation.consumer()).bytes += bytes;
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        lock(&self.taken).like(reservation.consumer()).bytes -= bytes;
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let (mut taken, consumer) = (lock(&self.taken), reservation.consumer());
        let (assured, is_room) = match consumer.can_spill() {
            true => (self.budget.spillers(), taken.bytes() + bytes <= self.budget.operators()),
            false => (self.budget.0, taken.unspillable.bytes + bytes <= self.budget.0),
        };
        let kind = taken.like(consumer);
        let is_due = reservation.size() == 0 || reservation.size() + bytes <= assured / kind.consumers.max(1);
        let would_overflow = consumer.can_spill()
            && reservation.size() > 0
            && reservation.size() + bytes > AGGREGATE_BYTES
            && consumer.name().contains("Aggregate");
        if !is_room && !is_due || would_overflow {
            return resources_err!("{} cannot have {bytes} more bytes", consumer.name());
        }
        kind.bytes += bytes;
        Ok(())
    }

    fn reserved(&self) -> usize {
        lock(&self.taken).bytes()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.budget.0)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_aggregate_spills_before_its_text_overflows_a_batch() {
        let pool: Arc<dyn MemoryPool> = Arc::new(Pool::new(Budget(64 << 30)));
        for (name, may_grow) in [("FinalHashAggregateStream[0]", false), ("ExternalSorter[0]", true)] {
            let reservation = MemoryConsumer::new(name).with_can_spill(true).register(&pool);
            reservation.try_grow(1 << 30).unwrap();
            assert_eq!(reservation.try_grow(1 << 30).is_ok(), may_grow, "{name}");
        }
    }
}
