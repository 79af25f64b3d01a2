//! A Kubernetes Lease. The server only stores it: each write names the version that it replaces, and
//! each copy times for itself how long a version has stood.

use std::time::Duration;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use k8s_openapi::{
    api::coordination::v1::{self, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use tokio::time::{Instant, sleep};

use super::{Calls, Lock};
use crate::backend::kubernetes::{self, failure};

/// Half as long again as a leader's tenure.
const DURATION_SECONDS: u8 = 15;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Lease {
    api: Api<v1::Lease>,
    name: String,
    holder: String,
    /// The latest version, and when this copy first saw it.
    seen: Option<(Option<String>, Instant)>,
}

impl Lease {
    pub async fn new(calls: &Calls, holder: String) -> Result<Self> {
        let name = format!("gha-dispatcher-{}", calls.setup.config.owner.hash());
        Ok(Self { api: connect(calls).await?, name, holder, seen: None })
    }

    async fn read(&self) -> Result<Option<v1::Lease>> {
        self.api.get_opt(&self.name).await.map_err(|error| failure("get", "leases", error))
    }

    async fn read_own(&self) -> Result<Option<v1::Lease>> {
        Ok(self.read().await?.filter(|lease| holder_of(lease) == Some(&self.holder)))
    }

    /// Whether it was written, which it is not if someone else wrote first.
    async fn write(&self, lease: &v1::Lease) -> Result<bool> {
        let (verb, written) = match lease.metadata.resource_version {
            Some(_) => ("update", self.api.replace(&self.name, &PostParams::default(), lease).await),
            None => ("create", self.api.create(&PostParams::default(), lease).await),
        };
        match written {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            Err(error) => Err(failure(verb, "leases", error)),
        }
    }

    fn has_expired(&mut self, lease: &v1::Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert_with(|| (version.clone(), Instant::now()));
        // It is for the holder to say how long, and that may be another release.
        let stated = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        since.elapsed() > Duration::from_secs(stated.unwrap_or(DURATION_SECONDS.into()))
    }
}

async fn connect(calls: &Calls) -> Result<Api<v1::Lease>> {
    Ok(Api::default_namespaced(kubernetes::client(&calls.setup.config, &calls.services.secrets).await?))
}

fn holder_of(lease: &v1::Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

#[async_trait]
impl Lock for Lease {
    async fn hold(&mut self) -> Result<bool> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = self.read().await?.unwrap_or(v1::Lease { metadata, spec: None });
        let is_ours = holder_of(&lease) == Some(&self.holder);
        if !is_ours && holder_of(&lease).is_some() && !self.has_expired(&lease) {
            return Ok(false);
        }
        let (earlier, now) = (lease.spec.take().unwrap_or_default(), Some(MicroTime(Timestamp::now())));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.holder.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            acquire_time: if is_ours { earlier.acquire_time } else { now.clone() },
            renew_time: now,
            ..LeaseSpec::default()
        });
        let is_written = self.write(&lease).await?;
        // That may have been a late renewal of our own, so it is worth another try.
        (is_written || !is_ours).then_some(is_written).context("the Lease changed during its renewal")
    }

    async fn wait(&mut self) {
        sleep(POLL_INTERVAL).await;
    }

    async fn release(&mut self) -> Result<()> {
        // A renewal that was cut short may still land in between.
        while let Some(lease) = self.read_own().await? {
            if self.write(&v1::Lease { spec: None, ..lease }).await? {
                break;
            }
        }
        Ok(())
    }

    async fn delete(&mut self) -> Result<()> {
        self.release().await?;
        let Some(lease) = self.read().await?.filter(|lease| holder_of(lease).is_none()) else {
            return Ok(());
        };
        let unchanged = Preconditions { resource_version: lease.metadata.resource_version, uid: None };
        let deleted = self.api.delete(&self.name, &DeleteParams::default().preconditions(unchanged)).await;
        deleted.map(drop).map_err(|error| failure("delete", "leases", error))
    }

    async fn reconnect(&mut self, calls: &Calls) -> Result<()> {
        self.api = connect(calls).await?;
        Ok(())
    }
}
