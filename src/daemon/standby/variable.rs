//! The lock of a Nomad variable.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Calls, Lock, RETRY_INTERVAL, TENURE};
use crate::nomad::{Client, Error, LOCK_PREFIX};

/// Nomad promises to keep a silent holder's lock for its TTL and this. It does for twice the TTL and this.
const LOCK_DELAY: &str = "3s";
const WAIT: Duration = Duration::from_secs(4);

pub struct Variable {
    client: Arc<Client>,
    path: String,
    holder: String,
    /// The id of the lock that is or may be ours. We choose it, so that a lost reply does not lose it.
    claim: Option<String>,
    /// How far we have seen the variable change.
    index: String,
}

impl Variable {
    pub fn new(calls: &Calls, holder: String) -> Result<Self> {
        let path = format!("var/{LOCK_PREFIX}{}", calls.setup.config.owner.hash());
        Ok(Self {
            client: calls.services.secrets.nomad()?.clone(),
            path,
            holder,
            claim: None,
            index: "0".into(),
        })
    }

    fn operation(&self, name: &str, body: Value) -> RequestBuilder {
        self.client.request(Method::PUT, &self.path).query(&[(name, "")]).json(&body)
    }

    /// Whether Nomad agreed. This goes past the queue in which a burst of launches waits.
    async fn ask(&self, request: RequestBuilder) -> Result<bool, Error> {
        match self.client.open(request).await {
            Ok(reply) => Ok(reply.bytes().await.map(|_| true)?),
            Err(error) if matches!(error.status(), Some(StatusCode::CONFLICT | StatusCode::NOT_FOUND)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Lock for Variable {
    async fn hold(&mut self) -> Result<bool> {
        let request = match &self.claim {
            Some(id) => self.operation("lock-renew", json!({ "Lock": { "ID": id } })),
            // Never under an old id: Nomad would grant a lock that is about to expire.
            None => {
                let id = self.claim.insert(format!("{:032x}", fastrand::u128(..)));
                let lock =
                    json!({ "ID": id, "TTL": format!("{}s", TENURE.as_secs()), "LockDelay": LOCK_DELAY });
                self.operation("lock-acquire", json!({ "Lock": lock, "Items": { "holder": self.holder } }))
            }
        };
        let is_held = self.ask(request).await?;
        self.claim.take_if(|_| !is_held);
        Ok(is_held)
    }

    /// A blocking read, as each try for the lock is a write to Nomad's log.
    async fn wait(&mut self) {
        let query = [("index", &self.index), ("wait", &format!("{}s", WAIT.as_secs()))];
        let request = self.client.request(Method::GET, &self.path).query(&query).timeout(WAIT * 2);
        let reply = self.client.open(request).await.ok();
        match reply.as_ref().and_then(|reply| reply.headers().get("X-Nomad-Index")?.to_str().ok()) {
            Some(index) => self.index = index.into(),
            None => sleep(RETRY_INTERVAL).await,
        }
    }

    async fn release(&mut self) -> Result<()> {
        if let Some(id) = self.claim.take() {
            self.ask(self.operation("lock-release", json!({ "Lock": { "ID": id } }))).await?;
        }
        Ok(())
    }

    async fn delete(&mut self) -> Result<()> {
        self.release().await?;
        // Nomad refuses if another copy has taken the lock since.
        Ok(self.ask(self.client.request(Method::DELETE, &self.path)).await.map(drop)?)
    }

    async fn reconnect(&mut self, calls: &Calls) -> Result<()> {
        self.client = calls.services.secrets.nomad()?.clone();
        Ok(())
    }
}
