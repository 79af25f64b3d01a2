//! `status`: pools, queue, runners, recent jobs and failures, and GitHub's quota.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;

use super::{
    Common, NEEDS_ATTENTION,
    origin::Origin,
    say,
    table::table,
    text::{json, printable},
};
use crate::{
    model::Usage,
    report::{Report, Rows, length, span},
    web::report::STATUS_PATH,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher status
  gha-dispatcher status --json --limit 10000 | jq '.queue.rows[].reason.code'

Exits with 0 if all is well, 3 if it lists a problem, and 1 if the daemon cannot be asked.")]
pub struct Status {
    #[command(flatten)]
    origin: Origin,
    /// The most rows of each list
    #[arg(long, value_name = "N", default_value_t = 10)]
    limit: usize,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self, common: &Common) -> Result<ExitCode> {
        let path = format!("{STATUS_PATH}?limit={}", self.limit);
        let report: Report = self.origin.ask(common, &path).await?;
        if self.json {
            say(json(&report)?);
        } else {
            let sections = [summary, pools, ahead, queue, runners, jobs, failures, sizing]
                .map(|section| section(&report));
            let shown = sections.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"));
            say(shown.collect::<Vec<_>>().join("\n\n"));
        }
        Ok(if report.problems.is_empty() { ExitCode::SUCCESS } else { NEEDS_ATTENTION.into() })
    }
}

fn summary(report: &Report) -> Vec<String> {
    let Report { name, version, now, github, .. } = report;
    let duty = if report.is_draining { "is draining" } else { "serves" };
    let read = github.read.map_or("not read yet".into(), |read| format!("read {} ago", span(read, *now)));
    let quota = github.quota.map_or(String::new(), |quota| {
        format!(
            "; {} of {} requests left for the next {}",
            quota.remaining,
            quota.limit,
            span(*now, quota.resets)
        )
    });
    let about = format!("(version {version}, active for {})", span(report.since, *now));
    let head = match github.url.is_empty() {
        true => vec![format!("{name} keeps tasks {about}")],
        false => vec![format!("{name} {duty} {} {about}", github.url), format!("GitHub: {read}{quota}")],
    };
    let problems = report
        .problems
        .iter()
        .flat_map(|problem| [format!("problem: {}", problem.text), format!("    fix: {}", problem.advice)]);
    let notes = report
        .notes
        .iter()
        .flat_map(|note| [format!("note: {}", note.text), format!("hint: {}", note.advice)]);
    head.into_iter().chain(problems).chain(notes).map(|line| printable(&line)).collect()
}

fn pools(report: &Report) -> Vec<String> {
    let all = Rows { total: report.pools.len(), rows: report.pools.iter().collect() };
    table(["POOL", "BUSY", "IDLE", "STARTING", "MAX", "QUEUED", "OLDEST"], &all, |pool| {
        let counts = pool.counts;
        let [busy, idle, starting, max, queued] =
            [counts.busy, counts.idle, counts.starting, pool.max, counts.queued]
                .map(|count| count.to_string());
        let oldest = counts.oldest.map(|since| span(since, report.now)).unwrap_or_default();
        [pool.name.to_string(), busy, idle, starting, max, queued, oldest]
    })
}

fn ahead(report: &Report) -> Vec<String> {
    let rows: Vec<_> = report.pools.iter().filter_map(|pool| Some((&pool.name, pool.ahead?))).collect();
    let heads = ["STARTED AHEAD", "HITS", "MISSES", "WAITING SAVED", "IDLE TIME"];
    let lines = table(heads, &Rows { total: rows.len(), rows }, |(pool, ahead)| {
        let [saved, idle] = [ahead.saved_seconds, ahead.idle_seconds].map(length);
        [pool.to_string(), ahead.hits.to_string(), ahead.misses.to_string(), saved, idle]
    });
    let pauses = report.pools.iter().filter_map(|pool| {
        Some(printable(&format!(
            "{}: starting ahead is paused, as {}",
            pool.name,
            pool.ahead_paused.as_ref()?
        )))
    });
    lines.into_iter().chain(pauses).collect()
}

fn queue(report: &Report) -> Vec<String> {
    table(["QUEUED JOB", "ID", "POOL", "WAITED", "REASON"], &report.queue, |waiting| {
        let (job, reason) = (&waiting.job, waiting.reason.text.clone());
        [job.name.to_string(), job.id.to_string(), text(&waiting.pool), span(job.queued, report.now), reason]
    })
}

fn runners(report: &Report) -> Vec<String> {
    table(["RUNNER", "POOL", "STATE", "AGE", "NODE", "DOING"], &report.runners, |runner| {
        let (state, age) = (format!("{:?}", runner.state).to_lowercase(), span(runner.since, report.now));
        let doing = runner.job.as_ref().map(|job| job.name.to_string()).or(runner.detail.clone());
        [runner.name.clone(), text(&runner.pool), state, age, text(&runner.node), doing.unwrap_or_default()]
    })
}

fn jobs(report: &Report) -> Vec<String> {
    table(["RECENT JOB", "RUNNER", "NODE", "WAITED", "RAN", "RUNNER'S END"], &report.jobs, |stint| {
        let times =
            stint.started.map(|at| (span(stint.job.queued, at), span(at, stint.ended.unwrap_or(report.now))));
        let (waited, ran) = times.unwrap_or_default();
        let end = if stint.ended.is_none() && stint.exit.is_none() {
            "(running)".into()
        } else {
            text(&stint.exit)
        };
        [stint.job.name.to_string(), stint.runner.clone(), text(&stint.node), waited, ran, end]
    })
}

fn failures(report: &Report) -> Vec<String> {
    table(["FAILED RUNNER", "POOL", "NODE", "AGO", "CAUSE"], &report.failures, |failure| {
        let ago = span(failure.at, report.now);
        [failure.runner.clone(), text(&failure.pool), text(&failure.node), ago, failure.text.to_string()]
    })
}

fn sizing(report: &Report) -> Vec<String> {
    let heads = ["SIZING OF JOB", "SHAPE", "RUNS", "PEAK CORES", "PEAK MiB", "OUT OF MEMORY", "CHANGE"];
    let lines = table(heads, &report.sizing, |row| {
        let against = |show: fn(Usage) -> String| {
            format!("{} of {}", row.peak.map_or("?".into(), show), show(row.reserved))
        };
        let cores = against(|usage| format!("{:.2}", usage.millicores as f64 / 1000.0));
        let memory = against(|usage| (usage.memory >> 20).to_string());
        [
            row.job.to_string(),
            row.shape.clone(),
            row.runs.to_string(),
            cores,
            memory,
            row.out_of_memory.to_string(),
            row.change.clone().unwrap_or_default(),
        ]
    });
    let notes = report
        .unmeasured
        .iter()
        .map(|backend| format!("The {backend} backend gives no figures of what runners use."));
    lines.into_iter().chain(notes).collect()
}

fn text(value: &Option<Arc<str>>) -> String {
    value.as_deref().unwrap_or_default().into()
}
