//! What is particular to Kubernetes. Unless a test says otherwise, it has the Role that we document.

mod access;
mod cron_jobs;
mod daemon;
mod ending;
mod rig;
mod waiting;
mod workload;
