//! Where one job stands.

use std::{fmt::Write, str::FromStr};

use serde::{Deserialize, Serialize};
use url::Url;

use super::{Explanation, Job, Outlook, Stint, View, advice::explain, census::Census, history::Record, span};
use crate::{
    config::{Config, Scope},
    model::{self, JobId, JobStatus},
    plan::Reason,
};

/// A job as a person names it: by its id, or by its address.
#[derive(Clone, Debug, PartialEq)]
pub struct JobReference {
    pub id: JobId,
    /// `OWNER/NAME`.
    pub repository: Option<String>,
    /// As it was given.
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub standing: Standing,
    /// All the rest, in one line.
    pub summary: String,
    pub job: Option<Job>,
    pub reason: Option<Explanation>,
    pub stint: Option<Stint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Waiting,
    Running,
    Finished,
    Unknown,
}

impl FromStr for JobReference {
    type Err = &'static str;

    /// Of an address only the path counts. Nothing is fetched from it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "give a job's id, or its address: https://github.com/OWNER/NAME/actions/runs/RUN/job/ID";
        let text = text.trim();
        if let Ok(id) = text.parse() {
            return Ok(Self { id: JobId(id), repository: None, text: text.into() });
        }
        let url = Url::parse(text).or_else(|_| Url::parse(&format!("https://{text}"))).map_err(|_| FORM)?;
        let path: Vec<&str> = url.path().split('/').filter(|part| !part.is_empty()).collect();
        let (owner, name, id) = match path[..] {
            [owner, name, "actions", "runs", _, "job", id]
            | [owner, name, "runs", id]
            | [.., "repos", owner, name, "actions", "jobs", id] => (owner, name, id),
            [_, _, "actions", "runs", ..] => {
                return Err("that is a whole run; open the job in it, and give that address");
            }
            _ => return Err(FORM),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let id = id.parse().ok().filter(|_| owner.bytes().chain(name.bytes()).all(is_plain)).ok_or(FORM)?;
        Ok(Self { id: JobId(id), repository: Some(format!("{owner}/{name}")), text: text.into() })
    }
}

impl JobReference {
    /// The repository in which GitHub may be asked for the job, or why there is none.
    pub fn whereabouts(&self, config: &Config) -> Result<String, String> {
        let site = &config.github.site;
        let is = |one: &str, other: &str| one.eq_ignore_ascii_case(other);
        let Some(given) = &self.repository else {
            return match &site.scope {
                Scope::Repository { owner, name } => Ok(format!("{owner}/{name}")),
                _ => Err("give its address, so that it can be looked up at GitHub".into()),
            };
        };
        let is_served = match &site.scope {
            Scope::Repository { owner, name } => is(given, &format!("{owner}/{name}")),
            Scope::Organization(name) => given.split_once('/').is_some_and(|(owner, _)| is(owner, name)),
            Scope::Enterprise(_) => true,
        };
        is_served
            .then(|| given.clone())
            .ok_or_else(|| format!("it is in {given}, and this dispatcher serves {}", site.url))
    }
}

impl Answer {
    pub fn unknown(id: JobId, because: &str) -> Self {
        let summary = format!("job {id} is unknown to this dispatcher: {because}");
        Self { standing: Standing::Unknown, summary, job: None, reason: None, stint: None }
    }
}

impl View<'_> {
    /// Nothing, if no job that we know of has this id.
    pub fn why(&self, id: JobId) -> Option<Answer> {
        self.find(|job| job.id == id)
    }

    /// For a job as GitHub's REST API has it. A scale set may have told us of it under another id.
    /// `refusing_group` is our runner group, if that refuses the job's repository for being public.
    pub fn why_of(&self, found: &model::Job, refusing_group: Option<&str>) -> Answer {
        let is_same = |job: &model::Job| match &found.runner {
            Some(_) => job.runner == found.runner,
            None => job.status == found.status && (job.run, &job.name) == (found.run, &found.name),
        };
        // An earlier attempt has the same run and name.
        let is_distinct = found.runner.is_some() || found.status != JobStatus::Completed;
        is_distinct
            .then(|| self.find(is_same))
            .flatten()
            .unwrap_or_else(|| self.answer(found, None, refusing_group))
    }

    fn find(&self, is_it: impl Fn(&model::Job) -> bool) -> Option<Answer> {
        if let Some(job) = self.snapshot.jobs.values().find(|job| is_it(job)) {
            return Some(self.answer(job, self.history.record(job, self.snapshot).as_ref(), None));
        }
        let record = self.history.finished.iter().find(|record| is_it(&record.job))?;
        Some(self.answer(&record.job, Some(record), None))
    }

    fn answer(&self, job: &model::Job, record: Option<&Record>, refusing_group: Option<&str>) -> Answer {
        let stint = record.map(|record| self.stint(record));
        let queued = record.map_or_else(|| self.history.queued(job), |record| record.work.queued);
        let place = match (&stint, &job.runner) {
            (Some(stint), _) => self.course(stint),
            (None, Some(runner)) => format!("on runner {runner}"),
            (None, None) => "without a runner of this dispatcher".into(),
        };
        let (standing, reason, words) = match job.status {
            JobStatus::Running => (Standing::Running, None, format!("is running {place}")),
            JobStatus::Completed => (Standing::Finished, None, format!("has ended {place}")),
            JobStatus::Queued | JobStatus::Held => {
                let reason = self.reason(job, refusing_group);
                let words = format!(
                    "has waited {}: {}. Advice: {}",
                    span(queued, self.clock),
                    reason.text,
                    reason.advice
                );
                (Standing::Waiting, Some(reason), words)
            }
        };
        let summary = format!("`{}` {words}", job.name);
        Answer { standing, summary, job: Some(self.job(job, queued)), reason, stint }
    }

    fn course(&self, stint: &Stint) -> String {
        let mut words = format!("on runner {}", stint.runner);
        if let Some(node) = &stint.node {
            let _ = write!(words, ", node {node}");
        }
        if let Some(started) = stint.started {
            let (wait, run) =
                (span(stint.job.queued, started), span(started, stint.ended.unwrap_or(self.clock)));
            let _ = write!(words, " (waited {wait}, ran {run})");
        }
        if let Some(exit) = &stint.exit {
            let _ = write!(words, "; the runner's end: {exit}");
        }
        words
    }

    fn reason(&self, job: &model::Job, refusing_group: Option<&str>) -> Explanation {
        if let Some((_, reason)) = self.waits.iter().find(|(id, _)| *id == job.id) {
            return explain(reason);
        }
        match self.config.pools.fit(&job.labels) {
            _ if job.status == JobStatus::Held => explain(&Reason::Held),
            Err(no_fit) => explain(&Reason::NoFit(no_fit)),
            Ok(_) if let Some(group) = refusing_group => Explanation {
                code: "group_refuses".into(),
                outlook: Outlook::Stuck,
                text: format!("{} is public, and the runner group `{group}` admits no public repository", job.repository),
                advice: "if anyone's pull request may run on these runners, set `public = true` on each pool with \
                         secrets or host access, and then open the group to public repositories".into(),
            },
            // GitHub tells a scale set of no job beyond what its pool can run.
            Ok(fit) if let Some(full) = self.fullness(&fit.shape.name.pool) => explain(&full),
            Ok(fit) => self.unread().unwrap_or_else(|| Explanation {
                code: "unheard".into(),
                outlook: Outlook::Delayed,
                text: format!(
                    "pool `{}` fits it, but GitHub has not told the dispatcher of it",
                    fit.shape.name.pool
                ),
                advice: "if this lasts, check that `[github]` and the runner group cover its repository"
                    .into(),
            }),
        }
    }

    fn fullness(&self, name: &str) -> Option<Reason> {
        let (pool, counts) = (self.config.pools.get(name)?, Census::take(self).pools.remove(name)?);
        let wanted = counts.runners().max(counts.busy + counts.queued);
        let (most, reason) = match self.config.limits.ceiling(pool, &self.config.pools) {
            Some((most, resource)) => (most, Reason::LimitReached(resource)),
            None => (pool.max, Reason::PoolFull { pool: pool.name.clone(), max: pool.max }),
        };
        (wanted >= most).then_some(reason)
    }
}
