//! What Nomad has of the jobs whose IDs begin with a prefix.

use super::{
    VARIABLE_PREFIX,
    status::{Allocation, Evaluation, Job, Variable},
};
use crate::nomad::{Client, Error, Listing};

pub async fn variables(client: &Client, prefix: &str) -> Result<Vec<Variable>, Error> {
    Ok(client.list("vars", &[("prefix", &format!("{VARIABLE_PREFIX}{prefix}"))]).await?.items)
}

pub async fn jobs(client: &Client, prefix: &str) -> Result<Listing<Job>, Error> {
    client.list("jobs", &[("prefix", prefix), ("meta", "true")]).await
}

pub async fn allocations(client: &Client, prefix: &str) -> Result<Vec<Allocation>, Error> {
    Ok(client.list("allocations", &[("filter", &of_jobs(prefix))]).await?.items)
}

pub async fn blocked_evaluations(client: &Client, prefix: &str) -> Result<Vec<Evaluation>, Error> {
    let filter = format!("Status == \"blocked\" and {}", of_jobs(prefix));
    Ok(client.list("evaluations", &[("filter", &filter)]).await?.items)
}

fn of_jobs(prefix: &str) -> String {
    format!("JobID matches \"^{prefix}\"")
}
