//! `demo`: the real daemon, a simulated GitHub, and runners that are local processes.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use tokio::time::{Instant, sleep, timeout};
use tracing::Level;

use super::{Common, logging, run::termination, say};
use crate::{
    backend,
    config::Config,
    daemon::{Controls, Daemon, Services, Setup},
    model::BackendKind,
    sim::{self, Behaviour, Conclusion, Event, GitHub, Job, Settings, Workflow},
    web::Web,
};

const REPOSITORY: &str = "example/widgets";
/// Each run builds on a matrix, and then tests what it built.
const JOBS_A_RUN: usize = 4;
/// Longer than the wait for GitHub's limit on registrations.
const STALL: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gha-dispatcher demo
  gha-dispatcher demo --jobs 20")]
pub struct Demo {
    /// Queue this many jobs, and exit once all have run [default: go on until Ctrl-C]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=2000))]
    jobs: Option<u16>,
}

impl Demo {
    pub async fn run(self, common: &Common) -> Result<()> {
        logging::start(common.log_format, Level::WARN)?;
        let interrupted = termination()?;
        let github = GitHub::start(Settings {
            latency: Duration::from_millis(100),
            runner: Behaviour::boots_in(Duration::from_millis(500)),
            log: sim::Log::Counters,
            keep_finished_runs: 1000,
            ..Settings::default()
        })
        .await?;
        let directory = tempfile::Builder::new().prefix("gha-dispatcher-demo-").tempdir()?;
        let setup = Setup::new(config(&github, directory.path())?)?;
        let services = Services::connect(&setup.config).await?;
        let processes = services.backends[&BackendKind::Process].clone();

        say("The dispatcher is real. GitHub is simulated, and each runner is a local process.");
        let controls = Controls::default();
        let web = Web::start(&setup.config, &controls).await?;
        web.address.inspect(|address| say(format!("The status page is at http://{address}/\n")));
        let jobs = self.jobs.map(usize::from);
        let mut outcome = Ok(());
        let show = async {
            outcome = tokio::select! {
                // The narrator must be listening before the first job is queued.
                biased;
                narrated = narrate(&github, jobs) => narrated,
                never = queue_work(&github, jobs) => match never {},
                () = interrupted => jobs.map_or(Ok(()), |_| bail!("interrupted")),
            };
        };
        Daemon::controlled(setup, services, controls).run(show).await;

        // A daemon leaves its runners alone when it stops, but these have no GitHub to go on with.
        for workload in backend::list(&*processes).await? {
            processes.remove(&workload.runner).await?;
        }
        outcome
    }
}

fn config(github: &GitHub, directory: &Path) -> Result<Config> {
    let program = std::env::current_exe()?;
    let program = program.to_str().context("the path of this program is not UTF-8")?;
    let (url, user) = (github.url(REPOSITORY), i64::from(nix::unistd::geteuid().as_raw()));
    let text = toml::toml! {
        name = "demo"
        listen = "127.0.0.1:0"
        github = { url = url }
        process = { user = user, directory = "runners" }

        [pools.linux]
        labels = ["self-hosted", "linux"]
        command = [program, "sim-runner"]
        choices.size = { small = { default = true }, large = { memory = "8 GiB" } }
    };
    let environment = [("GITHUB_TOKEN", github.token())].into_iter().collect();
    Ok(Config::parse(&text.to_string(), &directory.join("demo.toml"), environment)?)
}

/// Queues `jobs` jobs at once, or else a run every few seconds.
async fn queue_work(github: &GitHub, jobs: Option<usize>) -> std::convert::Infallible {
    let mut left = jobs.unwrap_or(usize::MAX);
    for number in 1.. {
        let size = left.min(JOBS_A_RUN);
        left -= size;
        let (build, test) = (format!("#{number} build"), format!("#{number} test"));
        let time = || Duration::from_millis(fastrand::u64(1000..3000));
        let builds = Job::new(&build, ["self-hosted", "linux"]).takes(time()).matrix(size.max(2) - 1);
        let tests = (size > 1).then(|| Job::new(test, ["self-hosted", "large"]).takes(time()).needs(build));
        github.queue(REPOSITORY, Workflow::new("CI").job(builds).jobs(tests));
        if left == 0 {
            break;
        } else if jobs.is_none() {
            sleep(Duration::from_secs(6)).await;
        }
    }
    std::future::pending().await
}

/// Prints what GitHub sees, until `jobs` jobs have ended.
async fn narrate(github: &GitHub, jobs: Option<usize>) -> Result<()> {
    let (mut events, begun, mut finished) = (github.events(), Instant::now(), 0);
    let seconds = |from: Option<Instant>| from.map_or(0.0, |from| from.elapsed().as_secs_f64());
    while jobs != Some(finished) {
        let event = timeout(STALL, events.recv()).await.ok().flatten().context("the jobs have stalled")?;
        let (verb, job, detail) = match &event {
            Event::Waiting(_) => continue,
            Event::Queued(job) => ("queued", job, job.labels.join(", ")),
            Event::Started(job) => {
                let runner = job.runner_name.as_deref().unwrap_or_default();
                ("started", job, format!("on {runner}, after {:.1} s", seconds(job.queued_at)))
            }
            Event::Finished(job) => {
                ensure!(
                    job.conclusion == Some(Conclusion::Success),
                    "the job `{}` did not succeed",
                    job.name
                );
                finished += 1;
                ("finished", job, format!("in {:.1} s", seconds(job.started_at)))
            }
        };
        say(format!("{:6.1} s  {verb:<8}  {:<14}  {detail}", seconds(Some(begun)), job.name));
    }
    let counts = github.counts();
    say(format!(
        "\nJobs run: {finished}. Runners started: {}. Still registered: {}.",
        counts.registered, counts.registrations
    ));
    Ok(())
}
