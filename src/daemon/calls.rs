//! Carries out what a plan asks for one runner.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use tokio::time::{Instant, sleep};

use super::{Services, Setup};
use crate::{
    backend::Backend,
    github,
    model::{BackendKind, Container, Delivery, Fit, JIT_CONFIG_VARIABLE, Metadata, RunnerId, Target},
    plan::{Fate, Launched, Outcome, Step},
};

const REFUSAL_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Calls {
    pub setup: Arc<Setup>,
    pub services: Arc<Services>,
}

impl Calls {
    pub fn new(setup: Setup, services: Services) -> Self {
        Self { setup: Arc::new(setup), services: Arc::new(services) }
    }

    pub async fn launch(self, runner: RunnerId, fit: Fit) -> Outcome {
        let mut launched = Launched::default();
        launched.fate = match self.try_launch(&runner, &fit, &mut launched).await {
            Ok(()) => None,
            // No fault of the shape's, and nothing was registered.
            Err(error) if matches!(error.downcast_ref(), Some(github::Error::RateLimited)) => {
                launched.asked_github = false;
                // If the allowance does not show the refusal, the next plan would launch again at once.
                if self.services.github.allowance().registrations > 0 {
                    sleep(REFUSAL_PAUSE).await;
                }
                Some(Fate::Unneeded)
            }
            Err(error) => {
                let cause = format!("{error:#}");
                tracing::warn!(%runner, shape = %fit.shape.name, cause, "a launch failed");
                Some(Fate::Failed(cause.into()))
            }
        };
        Outcome::Launched(launched)
    }

    /// Notes in `launched` how far it came, so that what it leaves half made is cleaned up.
    async fn try_launch(&self, runner: &RunnerId, fit: &Fit, launched: &mut Launched) -> Result<()> {
        let backend = self.backend(fit.shape.backend)?;
        let order = self.setup.blueprints.order(runner, fit)?;
        let mut secrets = self.services.secrets.deliveries(&order.workload).await?;

        launched.asked_github = true;
        let (credential, document) =
            tokio::join!(self.services.github.register(runner, fit), backend.prepare(&order));
        let credential = credential?;
        launched.registration = Some(credential.registration);
        let document = document?;
        launched.registered = Some(Instant::now());

        let target = Target::Env(JIT_CONFIG_VARIABLE.into());
        secrets.push(Delivery { container: Container::MAIN.into(), target, value: credential.jit_config });
        let dispatcher = self.setup.config.name.clone();
        let metadata = Metadata { dispatcher, profile: fit.profile(), registration: credential.registration };
        launched.asked_backend = true;
        backend.launch(&order, document, &metadata, &secrets).await
    }

    pub async fn clean_up(self, runner: RunnerId, step: Step) -> Outcome {
        let outcome = async {
            anyhow::Ok(match step {
                Step::Deregister(registration) => {
                    Outcome::Deregistered(self.services.github.deregister(registration).await?)
                }
                Step::Stop(kind) => self.backend(kind)?.stop(&runner).await.map(|()| Outcome::Stopped)?,
                Step::Remove(kind) => self.backend(kind)?.remove(&runner).await.map(|()| Outcome::Removed)?,
            })
        };
        outcome.await.unwrap_or_else(|error| {
            tracing::warn!(%runner, ?step, cause = format!("{error:#}"), "a clean-up failed, and will be tried again");
            Outcome::Failed
        })
    }

    fn backend(&self, kind: BackendKind) -> Result<&Arc<dyn Backend>> {
        self.services.backends.get(&kind).with_context(|| format!("the {kind} backend is not configured"))
    }
}
