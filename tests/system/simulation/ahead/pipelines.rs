//! Streams of runs whose durations vary by a fifth, and a tenth of which fail or are cancelled.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use fastrand::Rng;
use gha_dispatcher::sim::{Conclusion, Job, Workflow};
use tokio::time::sleep;

use super::{REPOSITORY, SECOND, Scenario, Simulation, Source, World, scenario, start};

/// A stage's name, its legs, the seconds that a leg takes, and what it needs. `hosted` runs at GitHub.
type Stage = (&'static str, usize, u32, &'static [&'static str]);

const PIPELINES: [(&str, &[Stage]); 5] = [
    ("chain", &[("build", 1, 120, &[]), ("test", 1, 180, &["build"]), ("ship", 1, 45, &["test"])]),
    ("matrix", &[("build", 1, 90, &[]), ("test", 6, 150, &["build"]), ("report", 1, 20, &["test"])]),
    (
        "diamond",
        &[
            ("hosted", 1, 25, &[]),
            ("x86", 1, 200, &["hosted"]),
            ("arm", 1, 230, &["hosted"]),
            ("unit", 3, 70, &["x86"]),
            ("smoke", 2, 50, &["arm"]),
            ("merge", 1, 15, &["unit", "smoke"]),
        ],
    ),
    (
        "brief",
        &[
            ("lint", 1, 8, &[]),
            ("build", 2, 30, &["lint"]),
            ("tag", 1, 5, &["build"]),
            ("push", 1, 10, &["tag"]),
        ],
    ),
    ("long", &[("style", 1, 120, &[]), ("build", 4, 1200, &["style"]), ("verify", 2, 600, &["build"])]),
];

#[derive(Clone, Copy)]
struct Load {
    stages: &'static [Stage],
    source: Source,
    runs: usize,
    /// The mean time between two runs, which come at random.
    gap: Duration,
    seed: u64,
}

struct Outcome {
    /// Of the jobs on our runners that need another, from the third run on.
    waits: Vec<Duration>,
    /// Of all runners together, for each run from the third on.
    idle: Duration,
}

impl Outcome {
    fn median(&self) -> Duration {
        self.waits[self.waits.len() / 2]
    }

    fn prompt_percent(&self) -> usize {
        100 * self.waits.partition_point(|wait| *wait < SECOND) / self.waits.len()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%, {} s", self.prompt_percent(), self.idle.as_secs())
    }
}

impl Load {
    #[track_caller]
    fn cold_and_ahead(self) -> [Outcome; 2] {
        let outcomes = ["", "ahead = true"].map(|keys| self.play(keys));
        let [cold, ahead] = outcomes.each_ref().map(Outcome::median);
        assert!(ahead < cold / 5, "{cold:?} without, {ahead:?} with: {:?}", self.stages);
        outcomes
    }

    /// All labels are plain, since a warm runner could take no job with a run id among them.
    fn play(self, keys: &str) -> Outcome {
        let mut outcome = None;
        let scenario = Scenario { max: [500; 2], ..scenario(self.source, &format!("max = 500\n{keys}")) };
        Simulation::test(scenario, async |world| {
            let random = &mut Rng::with_seed(self.seed);
            start(world).await;
            for _ in 0..2 {
                world.github.queue(REPOSITORY, self.workflow(None, random));
                world.github.wait_until(|state| state.counts().unfinished_runs == 0).await;
            }
            let learnt = world.github.jobs().len();
            let work = async {
                for index in 0..self.runs {
                    sleep(self.gap.mul_f64(-(1.0 - random.f64()).ln())).await;
                    self.queue(world, index, random);
                }
                world.github.wait_until(|state| state.counts().unfinished_runs == 0).await;
            };
            let mut idle = Duration::ZERO;
            tokio::select! {
                () = work => {}
                () = count_idle(world, &mut idle) => {}
            }
            let is_later: HashMap<_, _> = self.stages.iter().map(|it| (it.0, !it.3.is_empty())).collect();
            let jobs = world.github.jobs().into_iter().skip(learnt);
            let later =
                jobs.filter(|job| job.labels == ["ci"] && is_later[job.name.split(' ').next().unwrap()]);
            let mut waits: Vec<_> = later.filter_map(|job| job.wait()).collect();
            waits.sort();
            outcome = Some(Outcome { waits, idle: idle / self.runs as u32 });
        });
        outcome.unwrap()
    }

    /// Of each twenty runs, one fails in any stage, and one is cancelled at any time.
    fn queue(&self, world: &Arc<World>, index: usize, random: &mut Rng) {
        let failing = (index % 20 == 4).then(|| random.usize(..self.stages.len()));
        let run = world.github.queue(REPOSITORY, self.workflow(failing, random));
        if index % 20 == 14 {
            let longest = self.stages.iter().map(|stage| stage.2).max().unwrap_or_default();
            let (github, after) = (world.github.clone(), SECOND * random.u32(..longest * 3 / 2));
            tokio::spawn(async move {
                sleep(after).await;
                github.cancel(run);
            });
        }
    }

    fn workflow(&self, failing: Option<usize>, random: &mut Rng) -> Workflow {
        let mut workflow = Workflow::new("CI");
        let legs_of =
            |need: &str| self.stages.iter().find(|stage| stage.0 == need).map_or(0, |stage| stage.1);
        for (index, &(name, legs, seconds, needs)) in self.stages.iter().enumerate() {
            // Each leg is an entry of its own, to have its own duration.
            for leg in 1..=legs {
                let title = format!("{name} ({leg})");
                let job = if name == "hosted" { Job::hosted(title) } else { Job::new(title, ["ci"]) };
                let needs = needs
                    .iter()
                    .flat_map(|need| (1..=legs_of(need)).map(move |leg| format!("{need} ({leg})")));
                let job =
                    needs.fold(job, Job::needs).takes((SECOND * seconds).mul_f64(0.8 + 0.4 * random.f64()));
                let fails = failing == Some(index) && leg == 1;
                workflow = workflow.job(if fails { job.concludes(Conclusion::Failure) } else { job });
            }
        }
        workflow
    }
}

async fn count_idle(world: &World, idle: &mut Duration) {
    loop {
        sleep(SECOND).await;
        let count =
            world.github.inspect(|state| state.registrations().filter(|it| it.online && !it.busy()).count());
        *idle += SECOND * count as u32;
    }
}

/// `PIPELINES=all`, or some of their names, prints the figures under three loads, beside those of warm pools.
#[test]
fn the_median_wait_of_later_stages_falls_fivefold() {
    let Ok(wanted) = std::env::var("PIPELINES") else {
        for ((_, stages), source) in PIPELINES[2..4].iter().zip([Source::Webhook, Source::Poll]) {
            Load { stages, source, runs: 20, gap: 30 * SECOND, seed: 0 }.cold_and_ahead();
        }
        return;
    };
    println!(
        "Median wait, cold and ahead; jobs that start at once; idle time a run; then the same of the least"
    );
    println!("warm pool with that median, and of the least in which as many jobs start at once.");
    for (name, stages) in PIPELINES.into_iter().filter(|(name, _)| wanted == "all" || wanted.contains(name)) {
        for (source, gap) in [(Source::Poll, 60), (Source::Webhook, 300), (Source::Webhook, 900)] {
            let load = Load { stages, source, runs: 40, gap: gap * SECOND, seed: 1 };
            let [cold, ahead] = load.cold_and_ahead();
            print!(
                "{name:8}{:8}{gap:4} s: {:.1?} to {:.1?}, {ahead}",
                format!("{source:?}"),
                cold.median(),
                ahead.median()
            );
            let mut has_median = false;
            for count in 1.. {
                let warm = load.play(&format!("warm = {count}"));
                let is_as_prompt = warm.prompt_percent() >= ahead.prompt_percent();
                if is_as_prompt || (!has_median && warm.median() <= ahead.median()) {
                    print!(" | warm = {count}: {warm}, {:.2}x", ahead.idle.div_duration_f64(warm.idle));
                    has_median = true;
                }
                if is_as_prompt {
                    println!();
                    break;
                }
            }
        }
    }
}
