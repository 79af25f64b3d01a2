//! What a runner's task is using, from the client that runs it.

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::{
    model::{Container, RunnerId, Usage},
    nomad::Client,
};

/// A client measures tasks only if its `telemetry` has `publish_allocation_metrics`.
pub async fn read(client: &Client, runner: &RunnerId) -> Result<Option<Usage>> {
    let allocations: Vec<Value> = client.get(&format!("job/{runner}/allocations")).await?;
    let running = allocations.iter().find(|allocation| allocation["ClientStatus"] == "running");
    let id = running.and_then(|allocation| allocation["ID"].as_str()).context("it is not running")?;
    let stats: Value = client.get(&format!("client/allocation/{id}/stats")).await?;
    // A jobspec of the operator's own may name its one task otherwise.
    let usage = &stats["Tasks"].get(Container::MAIN).unwrap_or(&stats)["ResourceUsage"];
    let bytes = |key: &str| usage["MemoryStats"][key].as_u64().unwrap_or(0);
    // The cache is given back on demand. Under cgroups v2 some drivers measure no RSS.
    let memory =
        Some(bytes("RSS")).filter(|rss| *rss > 0).unwrap_or(bytes("Usage").saturating_sub(bytes("Cache")));

    // In percent of one core.
    let millicores = (usage["CpuStats"]["Percent"].as_f64().unwrap_or(0.0) * 10.0) as u64;
    Ok((memory > 0).then_some(Usage { millicores, memory }))
}
