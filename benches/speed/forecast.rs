//! What the forecast adds to a turn of the loop, at its limits. It is called directly, since GitHub's
//! quota would take hours to tell a daemon of so many runs.

use std::{path::Path, time::Duration};

use gha_dispatcher::{
    config::Config,
    forecast::Forecast,
    model::{Conclusion, Course, GitHubReport, Job, JobId, JobStatus, Origin, RunId, Sighting, WorkflowId},
};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::median;

const NOW: i64 = 1_700_000_000;

/// As many runs, workflows and remembered jobs as are kept, and a tenth.
pub async fn many() -> String {
    let [tenth, whole] = [1, 10].map(|scale| time(200 * scale, 100 * scale, 5, 10));
    format!("2,000 runs of 1,000 workflows of 10 jobs: {whole}; a tenth: {tenth}")
}

/// The largest runs that are forecast, with all the precedents that are kept, and runs of a tenth the size.
pub async fn large() -> String {
    let [tenth, whole] = [100, 1000].map(|jobs| time(2000, 1, 16, jobs));
    format!("2,000 runs of 1,000 jobs: {whole}; of 100 jobs: {tenth}")
}

fn time(runs: u64, workflows: u64, precedents: u64, jobs: u64) -> String {
    let text = "github.url = 'https://github.com/o/r'\nnomad = {}
        pools.a = { labels = ['self-hosted', 'linux', 'run=*'], ahead = true }";
    let pools = Config::parse(text, Path::new("bench.toml"), Default::default()).unwrap().pools;
    let (mut forecast, now) = (Forecast::default(), Instant::now());
    for workflow in 0..workflows {
        let past = (0..precedents).map(|run| course(runs + run, workflow, jobs, 100_000)).collect();
        let (workflow, clock) =
            (origin(workflow).workflow, Some((Timestamp::from_second(NOW).unwrap(), now)));
        forecast.hear(&GitHubReport::Precedents { workflow, runs: past, clock }, now);
    }
    let mut turn = |change: &dyn Fn(&mut Forecast)| {
        let begun = Instant::now();
        change(&mut forecast);
        assert!(!forecast.expect(&pools, now).is_empty() && forecast.research().is_none());
        begun.elapsed()
    };
    let news = (0..runs).map(|run| {
        let report = GitHubReport::Course(course(run, run % workflows, jobs, 40));
        turn(&|forecast| forecast.hear(&report, now))
    });
    let news = median(news.collect::<Vec<_>>().split_off(runs as usize - 21));
    let quiet = median((0..21).map(|_| turn(&|_| {})).collect());
    let [quiet, news, reload] =
        [quiet, news, turn(&Forecast::reconsider)].map(|took: Duration| took.as_secs_f64() * 1000.0);
    format!("{quiet:.2} ms a plan, {news:.2} ms with news of a run, {reload:.2} ms after a reload")
}

fn origin(workflow: u64) -> Origin {
    Origin {
        workflow: WorkflowId { repository: "o/r".into(), id: Some(workflow) },
        event: None,
        branch: None,
    }
}

/// A run that began `age` seconds ago. Half its jobs are builds, no two of one length, and a test follows each.
fn course(run: u64, workflow: u64, jobs: u64, age: i64) -> Course {
    let time = |second| (second <= age).then(|| Timestamp::from_second(NOW - age + second).unwrap());
    let sightings = (0..jobs).filter_map(|id| {
        let built = 60 + 2 * (id / 2).cast_signed();
        let (start, end) = if id % 2 == 0 { (0, built) } else { (built, built + 3600) };
        let job = Job {
            id: JobId(id),
            run: RunId(run),
            repository: "o/r".into(),
            is_public: false,
            name: format!("job {id}").into(),
            labels: ["self-hosted", "linux", &format!("run={run}")].into_iter().collect(),
            status: if end <= age { JobStatus::Completed } else { JobStatus::Running },
            created: time(start)?,
            started: time(start),
            ended: time(end),
            runner: None,
        };
        Some(Sighting { job, attempt: 1, conclusion: Conclusion::Succeeded })
    });
    Course { run: RunId(run), origin: Some(origin(workflow)), jobs: sightings.collect(), gone: Vec::new() }
}
