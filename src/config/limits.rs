//! `[limits]`, and the checks that span pools: a rule that could only strand a job is refused.

use std::{collections::BTreeMap, num::NonZeroU64};

use serde::Deserialize;

use super::{Error, table::Table};
use crate::model::{Cpu, Limits, Memory, Pool, Pools, Resource, Size};

#[derive(Deserialize)]
struct Keys {
    runners: Option<NonZeroU64>,
    cpu: Option<Cpu>,
    memory: Option<Memory>,
    gpus: Option<u64>,
    per_repository: Option<usize>,
    #[serde(default)]
    repositories: BTreeMap<String, usize>,
}

pub(super) fn read(table: Option<Table>, pools: &Pools, mhz_per_core: u32) -> Result<Limits, Error> {
    let Some(mut table) = table else { return check_reserves(Limits::NONE, pools) };
    let Keys { runners, cpu, memory, gpus, per_repository, repositories } = table.fields()?;
    table.finish()?;
    if let Some(name) = repositories.keys().find(|name| name.split('/').count() != 2) {
        return Err(table.error("repositories", format!("{name:?} is not a repository's OWNER/NAME")));
    }
    if let Some(name) = repositories.keys().find(|name| name.contains('*')) {
        let error = table.error("repositories", format!("{name:?} has a `*`, which matches nothing here"));
        return Err(error.with_fix("name each repository, or cap them all with `per_repository`"));
    }
    let cpu = cpu.map(|cpu| cpu.in_millicores(mhz_per_core));
    let limits = Limits {
        total: Size(
            [runners.map(u64::from), cpu, memory.map(|memory| memory.0), gpus]
                .map(|limit| limit.unwrap_or(u64::MAX)),
        ),
        per_repository: per_repository.unwrap_or(usize::MAX),
        repositories: repositories.into_iter().map(|(name, max)| (name.to_lowercase(), max)).collect(),
    };

    for resource in Resource::ALL {
        let refuse = |problem: String| Err(table.error(&resource.to_string(), problem));
        if pools.reserved()[resource] > limits.total[resource] {
            return refuse(format!("the pools reserve more `{resource}` than this"));
        }
        for pool in pools.iter() {
            let room = limits.room_for(pool, pools);
            if let Some(shape) = pool.shapes.values().find(|shape| shape.size[resource] > room[resource]) {
                let beside = if room == limits.total { "" } else { ", beside what other pools reserve" };
                return refuse(format!(
                    "no runner of {} could ever start within this `{resource}`{beside}",
                    shape.name
                ));
            }
        }
    }
    check_reserves(limits, pools)
}

fn check_reserves(limits: Limits, pools: &Pools) -> Result<Limits, Error> {
    match pools.iter().find(|pool| pool.reserve != Size::default()) {
        Some(pool) if limits.total == Size::UNLIMITED => {
            let error = pool_error(pool, "reserve", "there are no [limits] to reserve a part of");
            Err(error
                .with_fix("say in [limits] how many runners, or how much cpu or memory, the cluster has"))
        }
        _ => Ok(limits),
    }
}

/// Every fallback names a pool that can stand in, and no chain of them comes round.
pub(super) fn check_fallbacks(pools: &Pools) -> Result<(), Error> {
    for pool in pools.iter() {
        let Some(fallback) = &pool.fallback else { continue };
        let refuse = |problem: String| Err(pool_error(pool, "fallback", &problem));
        let Some(other) = pools.get(&fallback.pool) else {
            return refuse(format!("there is no pool `{}`", fallback.pool));
        };
        if !pool.labels.iter().any(|label| other.patterns().any(|offered| offered == label)) {
            return refuse(format!(
                "pool `{}` has none of this pool's labels, so it could run none of its jobs",
                other.name
            ));
        }
        if pools.fallbacks(pool).any(|later| later.name == pool.name) {
            return refuse("this leads back to the pool itself, which is tried again anyway".into());
        }
    }
    Ok(())
}

fn pool_error(pool: &Pool, key: &str, problem: &str) -> Error {
    let place = pool.shapes.values().find_map(|shape| shape.origins.get(key));
    Error::new(place.unwrap_or(&format!("pool `{}`", pool.name)), problem)
}
