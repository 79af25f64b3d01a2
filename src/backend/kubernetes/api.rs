//! Calls on one kind of object. They take plain JSON, so that a jobspec keeps fields newer than our
//! library, and return types of the caller's, so that a listing holds no more than is needed.

use std::{error::Error as _, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use futures::{Stream, StreamExt, future, stream};
use kube::{
    Client,
    api::{DeleteParams, ListParams, Patch, PatchParams, WatchEvent, WatchParams},
    core::{Request, Status},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// For a whole call, the library's retries of 429, 503 and 504 included.
const TIMEOUT: Duration = Duration::from_secs(30);
const WARM_UP_TIMEOUT: Duration = Duration::from_millis(500);
/// A pod is about 8 KiB of JSON, and a page is in memory twice.
const PAGE_SIZE: u32 = 200;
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

    /// Has `object` validated and admitted, and not stored.
    pub async fn dry_run(&self, object: &Value) -> Result<()> {
        self.post::<Ignored>(object, "&dryRun=All").await.map(drop)
    }

    async fn post<T: DeserializeOwned>(&self, object: &Value, options: &str) -> Result<Option<T>> {
        // Without it, a misspelt field is dropped with a warning that nobody sees.
        let url = format!("{}?fieldValidation=Strict{options}", self.requests.url_path);
        let request = http::Request::post(url).header(http::header::CONTENT_TYPE, "application/json");
        self.call("create", request.body(serde_json::to_vec(object)?)?, Status::is_already_exists).await
    }

    /// Whether the object was there to patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<bool> {
        let request = self.requests.patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        Ok(self.call::<Ignored>("patch", request, Status::is_not_found).await?.is_some())
    }

    /// Deletes the object, if it exists, and what it owns. A Job's own default would orphan its pod.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let request = self.requests.delete(name, &DeleteParams::background())?;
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
    anyhow!("cannot {verb} {plural}: {cause}")
}

impl Selector {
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
