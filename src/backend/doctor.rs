//! Asks each backend whether launches would work, and launches nothing.

use anyhow::Result;

use super::{Blueprints, Order, blueprints::sample_fit, docker, kubernetes, nomad, process};
use crate::{
    config::Config,
    model::{BackendKind, Delivery, Finding, Metadata, RegistrationId, ShapeName},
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
        const FIX: &str =
            "provide the secret where the dispatcher runs, and let it read it; or take it out of the pool";
        let (mut rehearsals, mut findings) = (Vec::new(), Vec::new());
        for pool in config.pools.iter() {
            for shape in pool.shapes.values() {
                let fit = sample_fit(pool, shape);
                let (found, problems) = secrets.survey(&shape.workload).await;
                let subject = format!("the secrets of pool `{}`", pool.name);
                findings
                    .extend((problems.is_empty() && !found.is_empty()).then(|| Finding::passed(&subject)));
                findings.extend(problems.into_iter().map(|problem| Finding::failed(&subject, problem, FIX)));
                let (dispatcher, registration) = (config.name.clone(), RegistrationId(0));
                rehearsals.push(Self {
                    kind: shape.backend,
                    order: blueprints.order(&config.owner.sample_runner(), &fit)?,
                    metadata: Metadata { dispatcher, profile: fit.profile(), registration },
                    secrets: found,
                });
            }
        }
        Ok((rehearsals, Finding::merge(findings)))
    }

    pub fn shape(&self) -> &ShapeName {
        &self.metadata.profile.shape
    }

    /// What the backend's own check of the jobspec has shown.
    pub(super) fn judge<T>(&self, outcome: Result<T>) -> Finding {
        let fix = "mend the pool's keys or its jobspec; `render LABEL...` prints what is sent";
        Finding::of("the jobspec", outcome, fix).at(self.shape())
    }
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
