//! One plan over a large fleet, and over a tenth and ten times as many jobs and runners.

use std::{path::Path, time::Duration};

use gha_dispatcher::{
    config::Config,
    model::{
        BackendKind, BackendReport, GitHubReport, Job, JobId, JobStatus, Labels, Metadata, Observed, Phase,
        RegistrationId, RunId,
    },
    plan::{Snapshot, plan},
};
use tokio::time::Instant;

use crate::median;

const JOBS_A_RUN: u64 = 10;

pub async fn measure() -> String {
    let [tenth, whole, tenfold] =
        [1, 10, 100].map(|scale| time(1000 * scale, 500 * scale).as_secs_f64() * 1000.0);
    format!(
        "{whole:.1} ms for 10,000 jobs, 5,000 runners and 100 shapes; {tenth:.2} ms for a tenth, {tenfold:.0} ms for ten times"
    )
}

/// Each run has a label of its own, as FD.io's do, and each of its jobs asks for one of two shapes.
/// Half the runners are busy, and half are on their way to a queued job.
fn time(queued: u64, runners: u64) -> Duration {
    let group = |name: &str| {
        (0..5).map(|pick| format!("'{name}={pick}'.default = {}\n", pick == 0)).collect::<String>()
    };
    let pool = |pool| {
        let (os, size) = (group("os"), group("size"));
        format!(
            "[pools.p{pool}]\nlabels = ['self-hosted', 'p{pool}', 'run=*']\nmax = 1000000\npriority = {pool}\nreserve = 5\nwarm = 2\n\
                 [pools.p{pool}.choices.os]\n{os}[pools.p{pool}.choices.size]\n{size}"
        )
    };
    let limits =
        format!("limits = {{ runners = {}, memory = '999 TiB', per_repository = 1000000 }}", runners + 100);
    let text = format!(
        "github.url = 'https://github.com/o/r'\nnomad = {{}}\n{limits}\n{}",
        (0..4).map(pool).collect::<String>()
    );
    let config = Config::parse(&text, Path::new("bench.toml"), Default::default()).unwrap();

    let now = Instant::now();
    let (mut snapshot, mut jobs, mut workloads) = (Snapshot::new(now), Vec::new(), Vec::new());
    for id in 0..queued + runners / 2 {
        let (run, is_running) = (id / JOBS_A_RUN, id < runners / 2);
        let asks = [
            format!("p{}", run % 4),
            format!("os={}", run % 5),
            format!("size={}", (run / 20 + id % 2) % 5),
            format!("run={run}"),
        ];
        let labels: Labels = asks.iter().map(String::as_str).chain(["self-hosted"]).collect();
        let runner = (id < runners).then(|| config.owner.new_runner());
        if let Some(runner) = runner.clone() {
            let profile = config.pools.fit(&labels).unwrap().profile();
            let metadata =
                Some(Metadata { dispatcher: config.name.clone(), profile, registration: RegistrationId(id) });
            workloads.push(Observed { runner, metadata, phase: Phase::Running, node: None });
        }
        jobs.push(Job {
            id: JobId(id),
            run: RunId(run),
            repository: format!("o/r{}", run % 50).into(),
            is_public: false,
            name: "build".into(),
            labels,
            status: if is_running { JobStatus::Running } else { JobStatus::Queued },
            created: jiff::Timestamp::from_second(run as i64).unwrap(),
            started: None,
            ended: None,
            runner: runner.filter(|_| is_running),
        });
    }
    snapshot.hear_backend(BackendKind::Nomad, BackendReport::Listing { begun: now, all: workloads }, now);
    snapshot.hear_github(GitHubReport::Jobs(jobs), now);
    snapshot.hear_github(GitHubReport::JobsReadUpTo(now), now);
    snapshot.allowance.registrations = 170;

    let once = |_| {
        let begun = Instant::now();
        let plan = plan(&config, &snapshot, now);
        assert!(plan.waits.len() as u64 == queued && !plan.launches.is_empty());
        begun.elapsed()
    };
    median((0..21).map(once).collect())
}
