//! Room on the stack for deep statements.
//!
//! Copying, comparing and planning a syntax tree recurse on its depth, in frames so large that a
//! sum of a few hundred columns overflows an ordinary thread. A larger stack takes time to map, so
//! a process does without until it has seen a deep text. From then on, any statement may meet
//! that text again, in a view or a generated column.

use std::sync::atomic::{AtomicBool, Ordering};

/// Only the pages that are touched take memory.
const STACK_BYTES: usize = 256 << 20;
const SHALLOW: usize = 20;

static SEEN_DEEP: AtomicBool = AtomicBool::new(false);

pub(crate) fn expect_depth(depth: usize) {
    if depth > SHALLOW {
        SEEN_DEEP.store(true, Ordering::Relaxed);
    }
}

pub(crate) fn with_room<T>(work: impl FnOnce() -> T) -> T {
    if SEEN_DEEP.load(Ordering::Relaxed) {
        stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
    } else {
        work()
    }
}

pub(crate) fn roomy<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let mut future = Box::pin(future);
    std::future::poll_fn(move |context| with_room(|| future.as_mut().poll(context)))
}
