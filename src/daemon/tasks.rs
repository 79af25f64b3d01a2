//! Tasks in a daemon's life.

use std::{convert::Infallible, future::pending};

use tokio::{sync::watch, time::timeout};

use super::Calls;
use crate::task::{Deployment, Keeper};

impl Calls {
    pub(super) fn deployment(&self) -> Deployment<'_> {
        let (setup, services) = (&self.setup, &self.services);
        let (secrets, backends) = (&services.secrets, &services.backends);
        Deployment { config: &setup.config, blueprints: &setup.blueprints, secrets, backends }
    }
}

/// Keeps the schedules of whichever config is in force.
pub async fn keep(mut current: watch::Receiver<Calls>) -> Infallible {
    let mut keeper = Keeper::default();
    loop {
        let calls = current.borrow_and_update().clone();
        let pause = keeper.round(&calls.deployment()).await;
        if let Ok(Err(_)) = timeout(pause, current.changed()).await {
            return pending().await;
        }
    }
}
