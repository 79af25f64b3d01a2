//! Tries each call of a launch in a form that changes nothing.
//!
//! Nomad checks a write's permission first and its index second. So a write that demands an index which
//! nothing has is refused either way, and the refusal tells which it was.

use anyhow::{Result, anyhow};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Nomad, VARIABLE_PREFIX, plumbing, status::Evaluation, watch};
use crate::{
    backend::{Backend, Rehearsal, doctor::Examination},
    config::{Config, Standby},
    model::{Finding, SecretSource},
    nomad::{Client, Error},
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
    let doctor = Doctor { client, config };
    let mut findings = doctor.connection().await?;
    findings.extend(doctor.permissions().await);
    findings.push(doctor.bare_variable(secrets).await);
    for rehearsal in rehearsals {
        findings.extend(
            doctor.rehearse(rehearsal).await.unwrap_or_else(|error| vec![rehearsal.judge::<()>(Err(error))]),
        );
    }
    Ok(findings)
}

struct Doctor<'a> {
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
            listing => Ok(vec![Finding::passed("the connection"), self.permission("`list-jobs`", listing)]),
        }
    }

    fn permission(&self, what: &str, outcome: Result<(), Error>) -> Finding {
        let namespace = &self.config.nomad.namespace;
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

    async fn permissions(&self) -> Vec<Finding> {
        let runner = self.config.owner.sample_runner();
        let (job, variable) = (format!("job/{runner}"), format!("var/{VARIABLE_PREFIX}{runner}"));
        let in_vain = |method, path| self.request(method, path).query(&[("cas", NO_SUCH_INDEX)]);
        let write = |path| in_vain(Method::PUT, path).json(&json!({ "Items": { "probe": "probe" } }));
        let lock = format!("var/gha-dispatcher/lock/{}", self.config.owner.hash());
        let mut probes = vec![
            ("`read-job`", self.request(Method::GET, &job)),
            ("`submit-job`", self.request(Method::DELETE, &job).query(&[("purge", true)])),
            ("`write` on the variables nomad/jobs/gh-*", write(&variable)),
            ("`destroy` on the variables nomad/jobs/gh-*", in_vain(Method::DELETE, &variable)),
        ];
        if self.config.standby == Some(Standby::Nomad) {
            probes.push(("`write` on the variables gha-dispatcher/lock/*", write(&lock)));
            probes.push(("`read` on the variables gha-dispatcher/lock/*", self.request(Method::GET, &lock)));
        }
        let mut findings = Vec::new();
        for (what, request) in probes {
            findings.push(self.permission(what, self.client.send(request).await));
        }
        let unknowable = "not checked: Nomad leaves out what a token may not list, and does not refuse";
        findings.push(Finding::note("`list` on the variables nomad/jobs/gh-*", unknowable));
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

    /// Has Nomad parse, admit and place the job. The runner's variable is never sent.
    async fn rehearse(&self, rehearsal: &Rehearsal) -> Result<Vec<Finding>> {
        let Rehearsal { order, metadata, secrets, .. } = rehearsal;
        let mut job = Nomad::new(self.client.clone(), self.config).prepare(order).await?;
        plumbing::install(&mut job, order, metadata, secrets)?;

        // Only a registration checks the rights to volumes.
        let in_vain = json!({ "Job": job, "EnforceIndex": true, "JobModifyIndex": NO_SUCH_INDEX });
        match self.client.send(self.request(Method::POST, "jobs").json(&in_vain)).await {
            Err(error) if error.to_string().contains("Enforcing job modify index") => {}
            Err(error) if error.status() == Some(StatusCode::FORBIDDEN) => {
                let fix = format!(
                    "give the token `submit-job`, and a `host_volume` rule for each volume that is mounted; {POLICY}"
                );
                return Ok(vec![Finding::failed("the jobspec", error, fix).at(rehearsal.shape())]);
            }
            outcome => outcome?,
        }
        let plan =
            self.request(Method::POST, &format!("job/{}/plan", order.runner)).json(&json!({ "Job": job }));
        let placement = match self.client.call::<Value>(plan).await {
            Err(error) => Finding::note("a place to run", format!("not checked: {error}")),
            Ok(plan) => {
                let evaluation = json!({ "JobID": order.runner, "FailedTGAllocs": plan["FailedTGAllocs"] });
                let fix =
                    "add or free a node, or change the pool's size or placement; until then its jobs wait";
                let obstacle = serde_json::from_value::<Evaluation>(evaluation)?.obstacle();
                obstacle.map_or(Finding::passed("a place to run"), |obstacle| {
                    Finding::warning("a place to run", obstacle, fix)
                })
            }
        };
        Ok(vec![rehearsal.judge(Ok(())), placement.at(rehearsal.shape())])
    }
}
