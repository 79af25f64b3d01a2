//! One plan over a large fleet, and over a tenth and ten times as many jobs and runners.

use std::{path::Path, time::Duration};

use gha_dispatcher::{
    config::Config,
    model::{
        BackendKind, BackendReport, GitHubReport, Job, JobId, JobStatus, Labels, Metadata, Observed, Phase,
        RegistrationId, Removal, RunId,
    },
    plan::{Outcome, Snapshot, plan},
};
use tokio::time::Instant;

use crate::median;

const JOBS_A_RUN: u64 = 10;
/// The daemon's pause between plans when no news comes. It leaves the caches cold, as plans in a row do not.
const TICK: Duration = Duration::from_millis(250);

/// In each, half the runners have been given a job, and each run has a label of its own, as FD.io's do.
#[derive(Clone, Copy, PartialEq)]
pub enum Fleet {
    /// The other runners are on their way to a queued job.
    Steady,
    /// The other runners' runs are over, and the queued jobs name no run, so each can take many of them.
    Leftover,
    /// Every workload has been lost.
    Lost,
}

impl Fleet {
    pub const ALL: [(&str, Self); 3] =
        [("steady", Self::Steady), ("leftover", Self::Leftover), ("lost", Self::Lost)];
}

pub async fn measure(fleet: Fleet) -> String {
    let times = [1, 10, 100].map(|scale| {
        let (config, snapshot) = build(fleet, 1000 * scale, 500 * scale);
        [TICK, Duration::ZERO].map(|pause| time(&config, &snapshot, pause).as_secs_f64() * 1000.0)
    });
    let [paced, unpaced] = [0, 1].map(|at| times.map(|time| format!("{:.2}", time[at])).join(", "));
    format!("{paced} ms for 1,000, 10,000 and 100,000 jobs; back to back, {unpaced} ms")
}

fn time(config: &Config, snapshot: &Snapshot, pause: Duration) -> Duration {
    let queued = snapshot.jobs.values().filter(|job| job.status == JobStatus::Queued).count();
    let once = |_| {
        std::thread::sleep(pause);
        let begun = Instant::now();
        let plan = plan(config, snapshot, snapshot.started);
        assert!(plan.waits.len() == queued && !plan.launches.is_empty());
        begun.elapsed()
    };
    median((0..21).map(once).collect())
}

/// There are 100 shapes, and each run's jobs ask for two.
fn build(fleet: Fleet, queued: u64, runners: u64) -> (Config, Snapshot) {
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
        let labels =
            |asks: &[String]| asks.iter().map(String::as_str).chain(["self-hosted"]).collect::<Labels>();
        let runner = (id < runners).then(|| config.owner.new_runner());
        if let Some(runner) = runner.clone() {
            let profile = config.pools.fit(&labels(&asks)).unwrap().profile();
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
            labels: labels(if fleet == Fleet::Leftover && !is_running { &asks[..3] } else { &asks }),
            status: if is_running { JobStatus::Running } else { JobStatus::Queued },
            created: jiff::Timestamp::from_second(run as i64).unwrap(),
            started: None,
            ended: None,
            runner: runner.filter(|_| is_running),
        });
    }
    let ids: Vec<_> = workloads.iter().map(|workload| workload.runner.clone()).collect();
    snapshot.hear_backend(BackendKind::Nomad, BackendReport::Listing { begun: now, all: workloads }, now);
    snapshot.hear_github(GitHubReport::Jobs(jobs), now);
    snapshot.hear_github(GitHubReport::JobsReadUpTo(now), now);
    for id in ids.into_iter().filter(|_| fleet == Fleet::Lost) {
        snapshot.hear_backend(BackendKind::Nomad, BackendReport::Gone(id.clone()), now);
        snapshot.conclude(&id, Outcome::Stopped, now);
        snapshot.conclude(&id, Outcome::Deregistered(Removal::WasGone), now);
    }
    snapshot.allowance.registrations = 170;
    (config, snapshot)
}
