//! A simulated GitHub and runner, for `demo`, tests and benchmarks.
