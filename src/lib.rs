//! Starts one single-use runner for each queued GitHub Actions job.

pub mod sim;
