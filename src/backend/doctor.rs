//! Asks each backend whether launches would work, and launches nothing.

use std::{collections::BTreeMap, fmt::Display};

use anyhow::Result;
use futures::StreamExt;

use super::{Blueprints, Order, batch, blueprints::sample_fit, docker, kubernetes, nomad, process};
use crate::{
    config::Config,
    model::{BackendKind, Delivery, Finding, Metadata, RegistrationId, Shape, ShapeName},
    secrets::Secrets,
};

/// All that a launch of one shape has, but for a registration at GitHub.
pub struct Rehearsal {
    pub kind: BackendKind,
    pub order: Order,
    pub metadata: Metadata,
    /// The real ones, so no doctor sends them where a launch would store them.
    pub secrets: Vec<Delivery>,
}

impl Rehearsal {
    /// One for each shape, and what reading their secrets has shown.
    pub async fn of_all(
        config: &Config,
        blueprints: &Blueprints,
        secrets: &Secrets,
    ) -> Result<(Vec<Self>, Vec<Finding>)> {
        let shapes =
            || config.pools.iter().flat_map(|pool| pool.shapes.values().map(move |shape| (pool, shape)));
        let surveys = shapes().map(|(pool, shape)| survey(secrets, format!("pool `{}`", pool.name), shape));
        let (found, findings): (Vec<_>, Vec<_>) = batch(surveys.collect()).unzip().await;
        let rehearse = |((pool, shape), secrets)| {
            let (fit, dispatcher) = (sample_fit(pool, shape), config.name.clone());
            Ok(Self {
                kind: fit.shape.backend,
                order: blueprints.order(&config.owner.sample_runner(), &fit)?,
                metadata: Metadata { dispatcher, profile: fit.profile(), registration: RegistrationId(0) },
                secrets,
            })
        };
        let rehearsals = shapes().zip(found).map(rehearse).collect::<Result<_>>()?;
        Ok((rehearsals, Finding::merge(findings.concat())))
    }

    pub fn shape(&self) -> &ShapeName {
        &self.metadata.profile.shape
    }

    pub(super) fn judge<T>(&self, outcome: Result<T>) -> Finding {
        judge(self.shape(), outcome)
    }
}

/// What the backend's own check of a jobspec has shown.
pub(super) fn judge<T>(place: impl Display, outcome: Result<T>) -> Finding {
    Finding::of("the jobspec", outcome, "mend the keys or the jobspec; `render` prints what is sent")
        .at(place)
}

/// Reads what secrets it can, and tells how that went.
async fn survey(secrets: &Secrets, whose: String, shape: &Shape) -> (Vec<Delivery>, Vec<Finding>) {
    let fix = format!(
        "provide the secret where the dispatcher runs, and let it read it; or take it out of {whose}"
    );
    let (found, problems) = secrets.survey(&shape.workload).await;
    let subject = format!("the secrets of {whose}");
    let passed = (problems.is_empty() && !found.is_empty()).then(|| Finding::passed(&subject));
    let failures = problems.into_iter().map(|problem| Finding::failed(&subject, problem, &fix));
    (found, passed.into_iter().chain(failures).collect())
}

/// Asks each backend that has tasks whether their runs and schedules would work.
pub async fn examine_tasks(
    config: &Config,
    blueprints: &Blueprints,
    secrets: &Secrets,
) -> Result<Vec<Finding>> {
    let surveys =
        config.tasks.iter().map(|task| survey(secrets, format!("task `{}`", task.name), &task.shape));
    let (found, findings): (Vec<_>, Vec<_>) = batch(surveys.collect()).unzip().await;
    let (mut orders, mut findings) = (BTreeMap::<_, Vec<_>>::new(), findings.concat());
    for (task, found) in config.tasks.iter().zip(found) {
        let own = blueprints.sample_orders(task)?.into_iter().map(|order| (order, found.clone()));
        orders.entry(task.shape.backend).or_default().extend(own);
    }
    for (kind, orders) in orders {
        // A backend that cannot be set up is reported under its own name.
        if let Some(backend) =
            super::connect(kind, config, secrets).await.ok().as_ref().and_then(|one| one.tasks())
        {
            findings.extend(backend.rehearse(&orders).await);
        }
    }
    Ok(Finding::merge(findings))
}

pub async fn examine(
    kind: BackendKind,
    config: &Config,
    secrets: &Secrets,
    all: &[Rehearsal],
) -> Vec<Finding> {
    let rehearsals: Vec<_> = all.iter().filter(|rehearsal| rehearsal.kind == kind).collect();
    let outcome = match kind {
        BackendKind::Nomad => nomad::doctor::examine(config, secrets, &rehearsals).await,
        BackendKind::Kubernetes => kubernetes::doctor::examine(config, secrets, &rehearsals).await,
        BackendKind::Docker => docker::doctor::examine(config, &rehearsals).await,
        BackendKind::Process => process::doctor::examine(config, &rehearsals),
    };
    Finding::merge(outcome.unwrap_or_else(|failure| vec![*failure]))
}

/// The error is a failure after which nothing more can be learnt.
pub(super) type Examination = Result<Vec<Finding>, Box<Finding>>;
