//! Many calls to a backend that do not depend on each other.

use futures::{Stream, StreamExt, stream};

/// Few enough to leave most of a client's connections to launches.
const AT_ONCE: usize = 8;

/// Makes a few of `calls` at a time, and gives their outcomes in order.
pub fn batch<F: Future>(calls: Vec<F>) -> impl Stream<Item = F::Output> {
    stream::iter(calls).buffered(AT_ONCE)
}
