//! Calls on one kind of object. They take plain JSON, so that a jobspec keeps fields newer than our
//! library, and return types of the caller's, so that a listing holds no more than is needed.

use std::{error::Error as _, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use futures::{AsyncBufRead, Stream, StreamExt, future, stream};
use kube::{
    Client,
    api::{
        DeleteParams, ListParams, LogParams, Patch, PatchParams, PropagationPolicy, WatchEvent, WatchParams,
    },
    core::{Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// For a whole call, the library's retries of 429, 503 and 504 included.
const TIMEOUT: Duration = Duration::from_secs(30);
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(500);
/// A pod is about 8 KiB of JSON, and a page is in memory twice.
const PAGE_SIZE: u32 = 200;
/// Without it, a misspelt field is dropped with a warning that nobody sees.
const STRICT: &str = "fieldValidation=Strict";
/// The library takes the whole of a proxy's error page for the message.
const MAX_MESSAGE_CHARACTERS: usize = 2000;

pub struct Api {
    client: Client,
    requests: Request,
    plural: &'static str,
}

/// Which objects of a kind.
pub enum Selector {
    Label(String),
    Field(String),
}

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Failure {
    text: String,
    code: Option<u16>,
}

/// The status with which Kubernetes answered, if `error` is such an answer.
pub fn code(error: &anyhow::Error) -> Option<http::StatusCode> {
    error.downcast_ref::<Failure>()?.code?.try_into().ok()
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    code(error) == Some(http::StatusCode::FORBIDDEN)
}

pub enum Change<T> {
    Written(T),
    Deleted(T),
}

impl Api {
    /// `group` is the path of an API version, such as `apis/batch/v1`.
    pub fn new(client: &Client, group: &str, plural: &'static str) -> Self {
        Self::cluster_wide(client, &format!("{group}/namespaces/{}", client.default_namespace()), plural)
    }

    pub fn cluster_wide(client: &Client, group: &str, plural: &'static str) -> Self {
        Self { client: client.clone(), requests: Request::new(format!("/{group}/{plural}")), plural }
    }

    /// Leaves a connection open for the next call, if it can. A new one costs a handshake, and then
    /// 40 ms, since the library leaves Nagle's algorithm on.
    pub async fn warm_up(&self) {
        let _ = tokio::time::timeout(WARM_UP_TIMEOUT, self.client.apiserver_version()).await;
    }

    /// The new object, or nothing if one has its name already.
    pub async fn create<T: DeserializeOwned>(&self, object: &Value) -> Result<Option<T>> {
        self.post(object, "").await
    }

    /// Creates `object`, in place of any that has its name. That takes no right to read or change one.
    pub async fn create_anew(&self, name: &str, object: &Value) -> Result<()> {
        if self.create::<Ignored>(object).await?.is_none() {
            self.delete(name).await?;
            self.create::<Ignored>(object).await?;
        }
        Ok(())
    }

    /// Has `object` validated and admitted, and not stored.
    pub async fn dry_run(&self, object: &Value) -> Result<()> {
        self.post::<Ignored>(object, "&dryRun=All").await.map(drop)
    }

    async fn post<T: DeserializeOwned>(&self, object: &Value, options: &str) -> Result<Option<T>> {
        let request = http::Request::post(format!("{}?{STRICT}{options}", self.requests.url_path));
        self.call("create", with_json(request, object)?, Status::is_already_exists).await
    }

    /// Replaces all of an object but its status. Nothing, if there is none to replace.
    pub async fn update<T: DeserializeOwned>(&self, name: &str, object: &Value) -> Result<Option<T>> {
        let request = http::Request::put(format!("{}/{name}?{STRICT}", self.requests.url_path));
        self.call("update", with_json(request, object)?, Status::is_not_found).await
    }

    /// By a listing, which spares the right to get.
    pub async fn find<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let mut found = None;
        self.list(&Selector::name(name), |object| found = Some(object)).await?;
        Ok(found)
    }

    /// Whether it was patched, which it is not if it has changed since `version`, or is gone.
    pub async fn patch_status(&self, name: &str, version: &str, status: Value) -> Result<bool> {
        let patch = Patch::Merge(json!({ "metadata": { "resourceVersion": version }, "status": status }));
        let request = self.requests.patch_subresource("status", name, &PatchParams::default(), &patch)?;
        let is_late = |status: &Status| status.is_conflict() || status.is_not_found();
        Ok(self.call::<Ignored>("patch the status of", request, is_late).await?.is_some())
    }

    /// Whether the object was there to patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<bool> {
        let request = self.requests.patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        Ok(self.call::<Ignored>("patch", request, Status::is_not_found).await?.is_some())
    }

    /// Deletes the object, if it exists, and what it owns. A Job's own default would orphan its pod.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_by(name, PropagationPolicy::Background).await
    }

    pub async fn delete_by(&self, name: &str, policy: PropagationPolicy) -> Result<()> {
        let how = DeleteParams { propagation_policy: Some(policy), ..Default::default() };
        let request = self.requests.delete(name, &how)?;
        self.call::<Ignored>("delete", request, Status::is_not_found).await.map(drop)
    }

    pub async fn delete_all(&self, selector: &Selector, grace_seconds: u32) -> Result<()> {
        let how = DeleteParams::background().grace_period(grace_seconds);
        let request = self.requests.delete_collection(&how, &selector.params())?;
        self.call::<Ignored>("delete", request, Status::is_not_found).await.map(drop)
    }

    /// Hands each object to `take`, and returns the version from which a watch goes on.
    pub async fn list<T: DeserializeOwned>(
        &self,
        selector: &Selector,
        mut take: impl FnMut(T),
    ) -> Result<String> {
        let mut params = selector.params().limit(PAGE_SIZE);
        loop {
            let page = self.call::<Page<T>>("list", self.requests.list(&params)?, |_| false).await?;
            let Page { items, metadata } = page.context("Kubernetes returned no list")?;
            items.into_iter().flatten().for_each(&mut take);
            if metadata.r#continue.is_empty() {
                return Ok(metadata.resource_version);
            }
            params.continue_token = Some(metadata.r#continue);
        }
    }

    /// Each change after `version`. The last item is an error.
    pub async fn watch<T: DeserializeOwned + Clone>(
        &self,
        selector: &Selector,
        version: &str,
    ) -> Result<impl Stream<Item = Result<Change<T>>>> {
        let ListParams { label_selector, field_selector, .. } = selector.params();
        let params = WatchParams { label_selector, field_selector, bookmarks: false, ..Default::default() };
        let opening = self.client.request_events(self.requests.watch(&params, version)?);
        let events = self.in_time("watch", opening).await?;
        let changes = events.filter_map(|event| {
            future::ready(match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    Some(Ok(Change::Written(object)))
                }
                Ok(WatchEvent::Deleted(object)) => Some(Ok(Change::Deleted(object))),
                Ok(WatchEvent::Bookmark(_)) => None,
                Ok(WatchEvent::Error(status)) => {
                    Some(Err(failure("watch", self.plural, kube::Error::Api(status))))
                }
                Err(error) => Some(Err(failure("watch", self.plural, error))),
            })
        });
        Ok(changes.chain(stream::iter([Err(anyhow!("Kubernetes closed the watch of {}", self.plural))])))
    }

    pub async fn log(&self, pod: &str, params: &LogParams) -> Result<impl AsyncBufRead + use<>> {
        self.in_time("get the logs of", self.client.request_stream(self.requests.logs(pod, params)?)).await
    }

    /// The reply, or nothing if it is a refusal that `is_expected`.
    async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        request: http::Request<Vec<u8>>,
        is_expected: fn(&Status) -> bool,
    ) -> Result<Option<T>> {
        // As text: the library logs a reply that it cannot parse, and a reply may be a Secret.
        let attempt = || async {
            match self.client.request_text(request.clone()).await {
                Err(kube::Error::Api(status)) if is_expected(&status) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        // In a burst, calls collide where each updates the namespace's ResourceQuota. A server that
        // cannot reach etcd asks for another try with a 500, which the library does not repeat.
        let passes = |status: &Status| ["Conflict", "ServerTimeout"].contains(&status.reason.as_str());
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_times(6);
        let attempts = attempt
            .retry(pauses.with_jitter())
            .when(|error| matches!(error, kube::Error::Api(status) if passes(status)));
        let reply = self.in_time(verb, attempts).await?;
        let parsed = reply.map(|text| serde_json::from_str(&text)).transpose();
        parsed.with_context(|| format!("cannot read the reply to {verb} {}", self.plural))
    }

    async fn in_time<T>(&self, verb: &str, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(TIMEOUT, call).await {
            Ok(outcome) => outcome.map_err(|error| failure(verb, self.plural, error)),
            Err(_) => Err(anyhow!(
                "cannot {verb} {}: for {TIMEOUT:?}, Kubernetes gave no answer or said that it is too busy",
                self.plural
            )),
        }
    }
}

fn with_json(request: http::request::Builder, object: &Value) -> Result<http::Request<Vec<u8>>> {
    Ok(request.header(http::header::CONTENT_TYPE, "application/json").body(serde_json::to_vec(object)?)?)
}

pub fn failure(verb: &str, plural: &str, error: kube::Error) -> anyhow::Error {
    let cause = match &error {
        kube::Error::Api(status) => {
            format!("Kubernetes answered {}: {:.MAX_MESSAGE_CHARACTERS$}", status.code, status.message)
        }
        // The outer layers only name the library's parts.
        _ => match std::iter::successors(error.source(), |&cause| cause.source()).last() {
            Some(root) => format!("cannot reach Kubernetes: {root}"),
            None => error.to_string(),
        },
    };
    let code = if let kube::Error::Api(status) = error { Some(status.code) } else { None };
    Failure { text: format!("cannot {verb} {plural}: {cause}"), code }.into()
}

impl Selector {
    pub fn name(name: &str) -> Self {
        Self::Field(format!("metadata.name={name}"))
    }

    fn params(&self) -> ListParams {
        match self {
            Self::Label(selector) => ListParams::default().labels(selector),
            Self::Field(selector) => ListParams::default().fields(selector),
        }
    }
}

pub type Ignored = serde::de::IgnoredAny;

#[derive(Deserialize)]
struct Page<T> {
    items: Option<Vec<T>>,
    metadata: PageMeta,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}
