//! `/metrics`. A label's value is a pool's name or one of a fixed set, and never text from a workflow.

use std::{collections::BTreeMap, sync::atomic::AtomicU64};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

use super::{
    Ahead, Counts, Outlook, View,
    census::{Census, NO_POOL},
    meters::key,
    seconds_between,
};
use crate::model::JobStatus;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Without a view, those of a copy that is starting or stands by.
pub fn render(view: Option<&View>) -> String {
    let mut page = Page(Registry::with_prefix("gha"));
    let version = [([("version", env!("CARGO_PKG_VERSION"))], 1.0)];
    page.family("dispatcher_build", "Always 1, with the version as a label", version);
    page.gauge("dispatcher_active", "Whether this copy is the one that launches", view.is_some().into());
    if let Some(view) = view {
        let census = Census::take(view);
        page.pools(view, &census);
        page.queue(view, &census);
        page.ahead(view);
        page.services(view);
        view.history.meters.register(view.config.pools.iter().map(|pool| &*pool.name), &mut page.0);
    }
    let mut body = String::new();
    text::encode(&mut body, &page.0).expect("a String takes any text");
    body
}

struct Page(Registry);

impl Page {
    fn pools(&mut self, view: &View, census: &Census) {
        let max = |pool: &str| view.config.pools.get(pool).map_or(0, |pool| pool.max);
        let mut running: BTreeMap<&str, usize> = BTreeMap::new();
        for job in view.snapshot.jobs.values().filter(|job| job.status == JobStatus::Running) {
            let Some(runner) = job.runner.as_ref().and_then(|id| view.snapshot.runners.get(id)) else {
                continue;
            };
            let pool = runner.profile.as_ref().map_or(NO_POOL, |profile| &profile.shape.pool);
            *running.entry(pool).or_default() += 1;
        }
        let mut each = |name, help, count: &dyn Fn(&str, &Counts) -> usize| {
            let pools = census.pools.iter();
            self.family(
                name,
                help,
                pools.map(|(pool, counts)| ([("pool", &**pool)], count(pool, counts) as f64)),
            );
        };
        each("running_jobs", "Jobs on our runners", &|pool, _| running.get(pool).copied().unwrap_or(0));
        each("busy_runners", "Runners that have a job", &|_, counts| counts.busy);
        each("idle_runners", "Runners that are online and have no job", &|_, counts| counts.idle);
        each("starting_runners", "Runners that are not online yet", &|_, counts| counts.starting);
        each("max_runners", "The pool's `max`", &|pool, _| max(pool));
        each("desired_runners", "Runners for all running and queued jobs, up to `max`", &|pool, counts| {
            (counts.busy + counts.queued).min(max(pool))
        });
    }

    fn queue(&mut self, view: &View, census: &Census) {
        // So that a sum over an empty queue is 0, and not absent.
        let mut queued: BTreeMap<_, f64> =
            census.pools.keys().map(|pool| ((&**pool, "launching"), 0.0)).collect();
        for wait in &census.waits {
            *queued.entry((wait.pool.as_deref().unwrap_or(NO_POOL), wait.code)).or_default() += 1.0;
        }
        let queued =
            queued.into_iter().map(|((pool, reason), count)| ([("pool", pool), ("reason", reason)], count));
        self.family("queued_jobs", "Jobs that wait, by reason", queued);

        let waited = |counts: &Counts| counts.oldest.map_or(0.0, |since| seconds_between(since, view.clock));
        let oldest = census.pools.iter().map(|(pool, counts)| ([("pool", &**pool)], waited(counts)));
        self.family("oldest_queued_job_age_seconds", "How long the oldest job has waited for us", oldest);
        let stuck = census.waits.iter().filter(|wait| wait.outlook == Outlook::Stuck).count();
        self.gauge("stuck_jobs", "Jobs that wait until someone mends something", stuck as f64);
    }

    fn ahead(&mut self, view: &View) {
        let mut each = |name: &str, help: &str, figure: fn(Ahead) -> f64| {
            let family = Family::<_, Counter<f64, AtomicU64>>::default();
            for pool in view.config.pools.iter() {
                let total = view.ahead(pool).map_or(0.0, figure);
                family.get_or_create(&key([("pool", &pool.name)])).inc_by(total);
            }
            self.0.register(name, help, family);
        };
        each("ahead_hits", "Runners started ahead of the job that they took", |ahead| ahead.hits as f64);
        each("ahead_misses", "Runners started ahead that went without a job", |ahead| ahead.misses as f64);
        each("ahead_saved_seconds", "Waiting that they spared jobs", |ahead| ahead.saved_seconds);
        each("ahead_idle_seconds", "Time that they were online without a job", |ahead| ahead.idle_seconds);
    }

    fn services(&mut self, view: &View) {
        let View { config, snapshot, .. } = view;
        let backends: Vec<_> = config.backends.iter().map(|kind| (kind.to_string(), kind)).collect();
        let is_up = |kind| f64::from(snapshot.backends.get(kind) == Some(&Ok(())));
        let up = backends.iter().map(|(name, kind)| ([("backend", name.as_str())], is_up(kind)));
        self.family("backend_up", "Whether the backend answers", up);
        self.gauge("dispatcher_draining", "Whether a drain is under way", snapshot.is_draining().into());
        self.gauge(
            "dispatcher_reload_refused",
            "Whether the last reload was refused",
            view.refused_reload.is_some().into(),
        );

        let unread = view.now.saturating_duration_since(snapshot.jobs_read.unwrap_or(snapshot.started));
        self.gauge("github_read_age_seconds", "Since GitHub's jobs were last read", unread.as_secs_f64());
        let is_refused = snapshot.allowance.refused_until.is_some();
        self.gauge("github_rate_limited", "Whether GitHub has told us to wait", is_refused.into());
        let left = snapshot.allowance.registrations as f64;
        self.gauge("github_registrations_remaining", "Runners that may be registered right now", left);
        if let Some(quota) = view.quota {
            self.gauge("github_quota_limit", "Requests that GitHub allows an hour", quota.limit.into());
            self.gauge(
                "github_quota_remaining",
                "Requests left of that, as GitHub last said",
                quota.remaining.into(),
            );
            let resets = quota.resets.as_second() as f64;
            self.gauge("github_quota_reset_timestamp_seconds", "When the quota is whole again", resets);
        }
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn family<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'static str, &'a str); N], f64)>,
    ) {
        let family = Family::<_, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&key(labels)).set(value);
        }
        self.0.register(name, help, family);
    }
}
