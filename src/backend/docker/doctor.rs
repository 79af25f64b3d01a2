//! Docker has no dry run, so this plans each launch and looks for all that the plan needs of the host.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, anyhow};
use bollard::{Docker, query_parameters::InspectImageOptions};
use futures::StreamExt;

use super::{
    dialect::Spec,
    engine::{self, Stamp, optional},
    images::Image,
    plumbing::Plan,
};
use crate::{
    backend::{
        Rehearsal, batch,
        doctor::{Examination, judge},
    },
    config::Config,
    model::{Finding, Pull},
};

pub async fn examine(config: &Config, rehearsals: &[&Rehearsal]) -> Examination {
    let connecting = async {
        let backend = super::Docker::new(config)?;
        let docker = backend.client().await?;
        engine::inventory(&docker, &config.owner, None).await?;
        anyhow::Ok(docker)
    };
    let fix = "check `host` in [docker], or DOCKER_HOST, and that this account may use Docker";
    let docker = connecting.await.map_err(|error| Finding::failed("the connection", error, fix))?;

    let mut findings = vec![Finding::passed("the connection")];
    if let Some(name) = config.docker.as_ref().and_then(|settings| settings.network.as_ref()) {
        let fix = format!("run `docker network create {name}`");
        findings.push(Finding::of(
            format!("the network {name}"),
            docker.inspect_network(name, None).await,
            fix,
        ));
    }
    let plans = rehearsals.iter().map(|rehearsal| (rehearsal.shape().to_string(), plan(config, rehearsal)));
    findings.extend(examine_plans(&docker, plans.collect()).await);
    Ok(findings)
}

/// Each plan comes with the name of its shape or task.
pub async fn examine_plans(docker: &Docker, plans: Vec<(String, Result<Plan>)>) -> Vec<Finding> {
    let (mut findings, mut images, mut volumes) = (Vec::new(), Vec::new(), BTreeSet::new());
    for (place, plan) in plans {
        for name in plan.iter().flat_map(|plan| &plan.existing_volumes) {
            if !volumes.insert(name.clone()) {
                continue;
            }
            let fix = format!("run `docker volume create {name}`");
            findings.push(Finding::of(format!("the volume {name}"), docker.inspect_volume(name).await, fix));
        }
        findings.push(judge(place, plan.map(|plan| images.extend(plan.images))));
    }
    let mut distinct = Vec::new();
    for image in images {
        distinct.extend((!distinct.contains(&image)).then_some(image));
    }
    let searches = distinct.iter().map(async |image| {
        let fix =
            "check the image's name, `pull` and `registry_auth`, and that the host can reach the registry";
        Finding::of(format!("the image {}", image.name), find(docker, image).await, fix)
    });
    findings.extend(batch(searches.collect()).collect::<Vec<_>>().await);
    findings
}

fn plan(config: &Config, Rehearsal { order, metadata, secrets, .. }: &Rehearsal) -> Result<Plan> {
    let spec = Spec::parse(&order.jobspec, &order.workload)?;
    Plan::new(&order.workload, spec, Stamp::new(&config.owner, &order.runner, metadata), secrets)
}

/// On the host, or else in its registry. Nothing is pulled.
async fn find(docker: &Docker, image: &Image) -> Result<()> {
    let is_here = optional(docker.inspect_image(&image.name, None::<InspectImageOptions>).await)?.is_some();
    match (image.pull, is_here) {
        (Some(Pull::Never), false) => Err(anyhow!("the host lacks it, and `pull` is \"never\"")),
        (Some(Pull::Always), _) | (_, false) => {
            let found = docker.inspect_registry_image(&image.name, image.credentials.clone()).await;
            found.map(drop).context("it cannot be pulled")
        }
        (_, true) => Ok(()),
    }
}
