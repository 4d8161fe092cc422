//! What DataFusion's operators ask before they hold more.

use std::fmt;
use std::sync::Mutex;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use tarsia::task::lock;

use super::Budget;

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
        if !is_room && !is_due {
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
