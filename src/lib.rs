//! Starts one single-use runner for each queued GitHub Actions job.
//!
//! `docs/architecture.md` is the map of these modules.

pub mod backend;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod forecast;
pub mod github;
pub mod jobspec;
pub mod model;
pub mod nomad;
mod pem;
pub mod plan;
pub mod report;
pub mod secrets;
pub mod server;
pub mod sim;
pub mod task;
pub mod web;
pub mod workflows;
