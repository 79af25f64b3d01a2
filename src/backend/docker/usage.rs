//! What a runner's container is using, worked out as `docker stats` does.

use anyhow::{Context as _, Result};
use bollard::{
    Docker,
    models::{ContainerCpuStats, ContainerStatsResponse},
    query_parameters::StatsOptions,
};
use futures::TryStreamExt;

use crate::model::{RunnerId, Usage};

/// Takes a second or two, as the engine measures twice.
pub async fn read(docker: &Docker, runner: &RunnerId) -> Result<Usage> {
    let stats = docker.stats(runner.as_str(), Some(StatsOptions { stream: false, one_shot: false }));
    std::pin::pin!(stats).try_next().await?.and_then(usage).context("it is not running")
}

fn usage(stats: ContainerStatsResponse) -> Option<Usage> {
    let (memory, before, after) = (stats.memory_stats?, stats.precpu_stats?, stats.cpu_stats?);
    // The first is the name under cgroups v1.
    let cache = ["total_inactive_file", "inactive_file"]
        .iter()
        .find_map(|key| memory.stats.as_ref()?.get(*key).copied());
    let own = |cpu: &ContainerCpuStats| cpu.cpu_usage.as_ref()?.total_usage;
    let used = own(&after)?.checked_sub(own(&before)?)?;
    let passed = after.system_cpu_usage?.checked_sub(before.system_cpu_usage?)?;
    let millicores = (used * 1000 * u64::from(after.online_cpus?)).checked_div(passed)?;
    Some(Usage { millicores, memory: memory.usage?.saturating_sub(cache.unwrap_or(0)) })
}
