//! Tries each call of a launch in a form that changes nothing.
//!
//! Nomad checks a write's permission first and its index second. So a write that demands an index which
//! nothing has is refused either way, and the refusal tells which it was.

use anyhow::{Result, anyhow};
use futures::StreamExt;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Nomad, VARIABLE_PREFIX, plumbing, status::Evaluation, watch};
use crate::{
    backend::{
        Rehearsal, TaskOrder, batch,
        doctor::{Examination, judge},
    },
    config::{Config, Standby},
    model::{Delivery, Finding, SecretSource},
    nomad::{Client, Error, LOCK_PREFIX},
    secrets::Secrets,
};

const NO_SUCH_INDEX: i64 = i64::MAX;
const POLICY: &str = "jobspecs/dispatcher.policy.hcl has all that is needed";
/// Every job of the namespace can read this variable.
const BARE: &str = "nomad/jobs";
/// How GitHub's tokens and a private key can be known.
const CREDENTIAL_MARKS: [&str; 5] = ["ghp_", "gho_", "ghs_", "github_pat_", "PRIVATE KEY-----"];

pub async fn examine(config: &Config, secrets: &Secrets, rehearsals: &[&Rehearsal]) -> Examination {
    let client = secrets.nomad().map_err(|error| {
        Finding::failed("the connection", error, "mend the TLS settings in [nomad], or the NOMAD_* variables")
    })?;
    let nomad = &Nomad::new(client.clone(), config);
    let doctor = Doctor { nomad, client, config };
    let mut findings = doctor.connection().await?;
    findings.extend(doctor.permissions().await);
    findings.push(doctor.bare_variable(secrets).await);
    let rehearse = async |rehearsal @ Rehearsal { order, metadata, secrets, .. }: &Rehearsal| {
        let job = nomad.parse(&order.jobspec).await.and_then(|mut job| {
            plumbing::install(&mut job, order.runner.as_str(), &order.workload, metadata.to_map(), secrets)?;
            Ok(job)
        });
        nomad.rehearse_job(job, &rehearsal.shape().to_string()).await
    };
    findings.extend(batch(rehearsals.iter().copied().map(&rehearse).collect()).concat().await);
    Ok(findings)
}

/// What tasks need beyond what [`examine`] has tried.
pub async fn examine_tasks(nomad: &Nomad, orders: &[(TaskOrder, Vec<Delivery>)]) -> Vec<Finding> {
    let mut findings =
        nomad.variable_permissions(&nomad.owner.task("probe").run(0).to_string(), "ght-*").await;
    let unknowable = "not checked: Nomad asks for it only once there is a run to read the output of";
    findings.push(Finding::note("`read-fs`", unknowable));
    let rehearsals = orders.iter().map(async |(order, secrets)| {
        let job = nomad.task_job(order, secrets).await.map(|(job, _)| job);
        nomad.rehearse_job(job, &order.task.name).await
    });
    findings.extend(batch(rehearsals.collect()).concat().await);
    findings
}

struct Doctor<'a> {
    nomad: &'a Nomad,
    client: &'a std::sync::Arc<Client>,
    config: &'a Config,
}

fn is_forbidden<T>(outcome: &Result<T, Error>) -> bool {
    outcome.as_ref().is_err_and(|error| error.status() == Some(StatusCode::FORBIDDEN))
}

impl Doctor<'_> {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, path)
    }

    async fn connection(&self) -> Examination {
        let jobs = self.request(Method::GET, "jobs").query(&[("prefix", self.config.owner.prefix())]);
        let listing = self.client.send(jobs).await;
        let is_unknown = is_forbidden(&listing)
            && (self.config.nomad.token.is_none()
                || is_forbidden(&self.client.send(self.request(Method::GET, "acl/token/self")).await));
        match listing {
            Err(error) if is_unknown || matches!(error, Error::Token(_)) => {
                let fix =
                    "put the secret ID of a valid token in NOMAD_TOKEN, or where `token` in [nomad] says";
                Err(Finding::failed("the token", error, fix).into())
            }
            Err(error) if error.status() != Some(StatusCode::FORBIDDEN) => {
                let fix = "check `address` in [nomad], or NOMAD_ADDR, and the TLS settings";
                Err(Finding::failed("the connection", error, fix).into())
            }
            listing => {
                Ok(vec![Finding::passed("the connection"), self.nomad.permission("`list-jobs`", listing)])
            }
        }
    }

    async fn permissions(&self) -> Vec<Finding> {
        let runner = self.config.owner.sample_runner();
        let job = format!("job/{runner}");
        let lock = format!("var/{LOCK_PREFIX}{}", self.config.owner.hash());
        let mut probes = vec![
            ("`read-job`", self.request(Method::GET, &job)),
            ("`submit-job`", self.request(Method::DELETE, &job).query(&[("purge", true)])),
        ];
        if self.config.standby == Some(Standby::Nomad) {
            probes.push((
                "`write` on the variables gha-dispatcher/lock/*",
                in_vain(self.request(Method::PUT, &lock)),
            ));
            probes.push(("`read` on the variables gha-dispatcher/lock/*", self.request(Method::GET, &lock)));
        }
        let mut findings = Vec::new();
        for (what, request) in probes {
            findings.push(self.nomad.permission(what, self.client.send(request).await));
        }
        findings.extend(self.nomad.variable_permissions(runner.as_str(), "gh-*").await);
        let stream = timeout(watch::FIRST_LINE_TIMEOUT * 3, watch::open(self.client)).await;
        let fix = "it takes `read-job`, and any proxy in front of Nomad must not buffer replies";
        findings.push(Finding::of(
            "the event stream",
            stream.unwrap_or_else(|_| Err(anyhow!("it is silent"))),
            fix,
        ));
        findings
    }

    async fn bare_variable(&self, secrets: &Secrets) -> Finding {
        const FIX: &str =
            "move them to nomad/jobs/<the job that needs them>, and replace any credential among them";
        let subject = format!("the variable {BARE}, which every runner can read");
        let exposed = |keys: Vec<String>| {
            Finding::failed(&subject, anyhow!("it holds credentials: {}", keys.join(", ")), FIX)
        };
        let named = self.config.credentials().filter_map(|source| match source {
            SecretSource::NomadVariable { path, key } if path.trim_matches('/') == BARE => Some(key),
            _ => None,
        });
        let mut credentials: Vec<String> = named.collect();
        let items = match self.client.variable(BARE).await {
            Ok(items) => items,
            Err(_) if !credentials.is_empty() => return exposed(credentials),
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => {
                return Finding::passed(format!("nothing is in {subject}"));
            }
            Err(_) => {
                return Finding::note(
                    subject,
                    "not checked: run `doctor` once with a token that may read it",
                );
            }
        };
        let telling = items.iter().filter(|(key, value)| {
            let source = SecretSource::NomadVariable { path: BARE.into(), key: key.to_string() };
            secrets.is_ours(&source, value)
                || CREDENTIAL_MARKS.iter().any(|mark| value.expose_secret().contains(mark))
        });
        credentials = telling.map(|(key, _)| key.clone()).collect();
        if credentials.is_empty() {
            let keys = items.into_keys().collect::<Vec<_>>().join(", ");
            return Finding::warning(
                &subject,
                format!("it has the items {keys}"),
                format!("if any are secret, {FIX}"),
            );
        }
        exposed(credentials)
    }
}

fn in_vain(request: RequestBuilder) -> RequestBuilder {
    request.query(&[("cas", NO_SUCH_INDEX)]).json(&json!({ "Items": { "probe": "probe" } }))
}

impl Nomad {
    fn permission(&self, what: &str, outcome: Result<(), Error>) -> Finding {
        let namespace = &self.namespace;
        let harmless = [StatusCode::NOT_FOUND, StatusCode::CONFLICT];
        let outcome = outcome.or_else(|error| {
            error.status().filter(|status| harmless.contains(status)).map(drop).ok_or(error)
        });
        Finding::of(
            what,
            outcome,
            format!("give the token's policy {what} in the namespace {namespace}; {POLICY}"),
        )
    }

    /// `pattern` is what the policy has for the job `id`.
    async fn variable_permissions(&self, id: &str, pattern: &str) -> Vec<Finding> {
        let subject =
            |capability: &str| format!("`{capability}` on the variables {VARIABLE_PREFIX}{pattern}");
        let mut findings = Vec::new();
        for (capability, method) in [("write", Method::PUT), ("destroy", Method::DELETE)] {
            let outcome = self.client.send(in_vain(self.variable(method, id))).await;
            findings.push(self.permission(&subject(capability), outcome));
        }
        let unknowable = "not checked: Nomad leaves out what a token may not list, and does not refuse";
        findings.push(Finding::note(subject("list"), unknowable));
        findings
    }

    /// Has Nomad admit and place a job. Its variable is never sent.
    async fn rehearse_job(&self, job: Result<Value>, place: &str) -> Vec<Finding> {
        let findings = async { self.admit_and_place(job?, place).await };
        findings.await.unwrap_or_else(|error| vec![judge::<()>(place, Err(error))])
    }

    async fn admit_and_place(&self, job: Value, place: &str) -> Result<Vec<Finding>> {
        let id = job["ID"].as_str().unwrap_or_default();
        // Only a registration checks the rights to volumes.
        let in_vain = json!({ "Job": job, "EnforceIndex": true, "JobModifyIndex": NO_SUCH_INDEX });
        match self.client.send(self.client.request(Method::POST, "jobs").json(&in_vain)).await {
            Err(error) if error.to_string().contains("Enforcing job modify index") => {}
            Err(error) if error.status() == Some(StatusCode::FORBIDDEN) => {
                let fix = format!(
                    "give the token `submit-job`, and a `host_volume` rule for each volume that is mounted; {POLICY}"
                );
                return Ok(vec![Finding::failed("the jobspec", error, fix).at(place)]);
            }
            outcome => outcome?,
        }
        let plan = self.client.request(Method::POST, &format!("job/{id}/plan")).json(&json!({ "Job": job }));
        let placement = match self.client.call::<Value>(plan).await {
            Err(error) => Finding::note("a place to run", format!("not checked: {error}")),
            Ok(plan) => {
                let evaluation = json!({ "JobID": id, "FailedTGAllocs": plan["FailedTGAllocs"] });
                let fix = "add or free a node, or change its size or placement; until then it waits";
                let obstacle = serde_json::from_value::<Evaluation>(evaluation)?.obstacle();
                obstacle.map_or(Finding::passed("a place to run"), |obstacle| {
                    Finding::warning("a place to run", obstacle, fix)
                })
            }
        };
        Ok(vec![judge(place, Ok(())), placement.at(place)])
    }
}
