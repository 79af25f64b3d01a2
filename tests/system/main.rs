//! Every test from outside the crate, in one binary so that there is one link. docs/testing.md says how
//! they are run.

#[path = "../support/mod.rs"]
mod support;

mod contract;
mod deploy;
mod docker;
mod faults;
mod kubernetes;
mod lifecycle;
mod manual;
mod newcomers;
mod nomad;
mod observing;
mod openapi;
mod process;
mod simulation;
mod sources;
mod tasks;
mod workloads;
