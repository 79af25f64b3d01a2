//! GitHub's objects, with every field that its OpenAPI description requires, and so at their real size.

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::sim::state::{Repository, Run, label_set};
use crate::sim::{JobState, Registration, State, Status, Visibility};

const STEPS: [&str; 5] = ["Set up job", "Check out", "Build", "Test", "Complete job"];

/// Each `key` is a field `key_url` that ends in `/key`, and each `key=path` one that ends in `/path`.
const USER_LINKS: &str = "followers following gists starred subscriptions organizations=orgs repos events \
    received_events";
const REPOSITORY_LINKS: &str = "archive={archive_format}{/ref} assignees blobs=git/blobs{/sha} branches \
    collaborators comments commits compare=compare/{base}...{head} contents=contents/{+path} contributors \
    deployments downloads events forks git_commits=git/commits{/sha} git_refs=git/refs{/sha} \
    git_tags=git/tags{/sha} issue_comment=issues/comments{/number} issue_events=issues/events{/number} issues \
    keys labels languages merges milestones notifications pulls releases stargazers statuses=statuses/{sha} \
    subscribers subscription tags teams trees=git/trees{/sha} hooks";
const RUN_LINKS: &str = "jobs logs artifacts cancel rerun";

const REPOSITORY_COUNTS: &str = "forks forks_count stargazers_count watchers watchers_count size open_issues \
    open_issues_count subscribers_count network_count";
const REPOSITORY_FLAGS: &str =
    "has_issues has_projects has_wiki has_pages has_downloads has_discussions archived disabled";

/// Adds the fields of one object to another.
pub fn merge(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

fn links(url: &str, names: &str) -> Value {
    let links = names.split_whitespace().map(|name| name.split_once('=').unwrap_or((name, name)));
    links
        .map(|(key, path)| (format!("{key}_url"), format!("{url}/{path}")))
        .chain([("url".into(), url.into())])
        .collect()
}

fn each(names: &str, value: Value) -> Value {
    names.split_whitespace().map(|name| (name, value.clone())).collect()
}

fn sha(seed: u64) -> String {
    format!("{seed:010x}").repeat(4)
}

fn number_for(name: &str) -> u32 {
    name.bytes().fold(7, |id, byte| id.wrapping_mul(31).wrapping_add(byte.into()))
}

/// A repository's runs of one name are of one workflow.
pub fn workflow_id(run: &Run) -> u64 {
    run.repository + u64::from(number_for(&run.workflow.name))
}

pub fn account(state: &State, login: &str, kind: &str) -> Value {
    let origin = &state.origin;
    let id = number_for(login);
    let account = json!({
        "login": login, "id": id, "node_id": format!("O_kgDO{id}"), "type": kind, "site_admin": false,
        "avatar_url": format!("{origin}/avatars/u/{id}"), "gravatar_id": "", "html_url": format!("{origin}/{login}"),
    });
    merge(account, links(&format!("{origin}/api/v3/users/{login}"), USER_LINKS))
}

/// The API's address for a repository, and the browser's.
fn addresses(state: &State, repository: &Repository) -> (String, String) {
    let (origin, name) = (&state.origin, repository.full_name());
    (format!("{origin}/api/v3/repos/{name}"), format!("{origin}/{name}"))
}

fn minimal_repository(state: &State, repository: &Repository) -> Value {
    let (url, html_url) = addresses(state, repository);
    let fields = json!({
        "id": repository.id, "node_id": format!("R_kgDO{}", repository.id), "name": repository.name,
        "full_name": repository.full_name(), "owner": account(state, &repository.owner, "Organization"),
        "private": repository.visibility == Visibility::Private, "html_url": html_url, "description": null,
        "fork": false,
    });
    merge(fields, links(&url, REPOSITORY_LINKS))
}

pub fn repository(state: &State, repository: &Repository) -> Value {
    let (_, html_url) = addresses(state, repository);
    let (clone_url, created) = (format!("{html_url}.git"), state.clock.wall(state.clock.start));
    let details = json!({
        "visibility": if repository.visibility == Visibility::Private { "private" } else { "public" },
        "git_url": clone_url, "ssh_url": clone_url, "clone_url": clone_url, "svn_url": html_url,
        "default_branch": "main", "pushed_at": state.clock.wall(repository.pushed_at),
        "created_at": created, "updated_at": created,
    });
    let filler = [
        each("license mirror_url homepage language", Value::Null),
        each(REPOSITORY_COUNTS, 0.into()),
        each(REPOSITORY_FLAGS, false.into()),
    ];
    filler.into_iter().fold(merge(minimal_repository(state, repository), details), merge)
}

pub fn run(state: &State, run: &Run) -> Value {
    let repository = &state.repositories[&run.repository];
    let ((url, html_url), id) = (addresses(state, repository), run.id);
    let (created, base) = (state.clock.wall(run.created_at), minimal_repository(state, repository));
    let (event, head) = match run.workflow.from_fork {
        false => ("push", base.clone()),
        true if state.settings.quirks.forks_are_deleted => ("pull_request", Value::Null),
        true => {
            let fork = json!({
                "id": id, "full_name": format!("contributor/{}", repository.name), "fork": true,
                "owner": account(state, "contributor", "User"),
            });
            ("pull_request", merge(base.clone(), fork))
        }
    };
    let (actor, author) =
        (account(state, "developer", "User"), json!({ "name": "Developer", "email": "dev@example.com" }));
    let fields = json!({
        "id": id, "node_id": format!("WFR_kwLO{id}"), "name": run.workflow.name, "display_title": run.workflow.name,
        "head_branch": run.workflow.branch, "head_sha": sha(id), "event": event,
        "path": format!(".github/workflows/{}.yml", run.workflow.name.to_lowercase()),
        "run_number": id % 100_000, "run_attempt": run.attempts.len(), "workflow_id": workflow_id(run),
        "status": run.status, "conclusion": run.conclusion, "pull_requests": [],
        "created_at": created, "run_started_at": created, "updated_at": state.clock.wall(run.updated_at),
    });
    let references = json!({
        "html_url": format!("{html_url}/actions/runs/{id}"), "check_suite_url": format!("{url}/check-suites/{id}"),
        "workflow_url": format!("{url}/actions/workflows/{}", workflow_id(run)),
        "actor": actor, "triggering_actor": actor, "repository": base, "head_repository": head,
        "head_commit": {
            "id": sha(id), "tree_id": sha(id + 1), "message": run.workflow.name, "timestamp": created,
            "author": author, "committer": author,
        },
    });
    merge(merge(fields, references), links(&format!("{url}/actions/runs/{id}"), RUN_LINKS))
}

/// Steps share the job's duration equally. An endless job stays in its first.
pub fn steps_done(job: &JobState) -> usize {
    match (job.started_at, job.duration) {
        (Some(_), _) if job.finished_at.is_some() => STEPS.len(),
        (Some(start), Some(duration)) if !job.killed => {
            let share = start.elapsed().as_secs_f64() / duration.as_secs_f64();
            ((share * STEPS.len() as f64) as usize).min(STEPS.len() - 1)
        }
        _ => 0,
    }
}

fn steps(state: &State, job: &JobState) -> Value {
    let Some(start) = job.started_at else { return json!([]) };
    let done = steps_done(job);
    let boundary = |step: usize| {
        let due = start + job.duration.unwrap_or_default() / STEPS.len() as u32 * step as u32;
        (step <= done).then(|| state.clock.wall(due.min(job.finished_at.unwrap_or_else(Instant::now))))
    };
    let step = |(index, name): (usize, &&str)| {
        let (status, conclusion) = match index.cmp(&done) {
            std::cmp::Ordering::Less => ("completed", Some("success")),
            std::cmp::Ordering::Equal => ("in_progress", None),
            std::cmp::Ordering::Greater => ("queued", None),
        };
        json!({
            "name": name, "number": index + 1, "status": status, "conclusion": conclusion,
            "started_at": boundary(index), "completed_at": boundary(index + 1),
        })
    };
    STEPS.iter().enumerate().map(step).collect()
}

pub fn shown_status(state: &State, job: &JobState) -> Status {
    match job.status {
        Status::Waiting if job.created_at.elapsed() < state.settings.quirks.gate_lag => Status::Queued,
        status => status,
    }
}

pub fn job(state: &State, job: &JobState) -> Value {
    let (url, html_url) = addresses(state, &state.repositories[&job.repository]);
    let (id, run, wall) = (job.id, job.run, |at| state.clock.wall(at));
    let zero = state.settings.quirks.no_runner_is_zero;
    json!({
        "id": id, "run_id": run, "run_attempt": job.attempt, "node_id": format!("CR_kwDO{id}"),
        "name": job.name, "workflow_name": state.runs.get(&run).map(|run| &run.workflow.name),
        "head_branch": state.runs.get(&run).map(|run| &run.workflow.branch), "head_sha": sha(run),
        "status": shown_status(state, job), "conclusion": job.conclusion,
        "url": format!("{url}/actions/jobs/{id}"), "run_url": format!("{url}/actions/runs/{run}"),
        "html_url": format!("{html_url}/actions/runs/{run}/job/{id}"),
        "check_run_url": format!("{url}/check-runs/{id}"),
        "created_at": wall(job.created_at), "started_at": wall(job.started_at.unwrap_or(job.created_at)),
        "completed_at": job.finished_at.map(wall), "steps": steps(state, job), "labels": job.labels,
        "runner_id": job.runner_id.or(zero.then_some(0)),
        "runner_name": job.runner_name.as_deref().or(zero.then_some("")),
        "runner_group_id": job.runner_id.map(|_| 1), "runner_group_name": job.runner_id.map(|_| "Default"),
    })
}

pub fn looks_busy(state: &State, runner: &Registration) -> bool {
    let since = runner.job.and_then(|job| state.job(job)?.started_at);
    since.is_some_and(|since| since.elapsed() >= state.faults.stale_busy)
}

pub fn runner(state: &State, runner: &Registration) -> Value {
    let labels = if state.settings.quirks.labels_keep_case {
        runner.labels.clone()
    } else {
        label_set(&runner.labels)
    };
    let label = |name| json!({ "id": 0, "name": name, "type": "read-only" });
    json!({
        "id": runner.id, "name": runner.name, "runner_group_id": runner.group, "ephemeral": true,
        "os": if runner.online { "Linux" } else { "unknown" },
        "status": if runner.online { "online" } else { "offline" },
        "busy": looks_busy(state, runner), "labels": Value::from_iter(labels.iter().map(label)),
    })
}
