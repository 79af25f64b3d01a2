//! SIGKILL at random moments, under load. `KILLS=100` makes it a long run, and `SEED` repeats one.

use std::time::Duration;

use gha_dispatcher::sim::{Counts, GitHub};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{ends_clean, setting, trial};
use crate::{
    contract::{Docker, Kubernetes, Nomad, Process, Subject, Trial},
    support::PATIENCE,
};

const LONGEST_LIFE: Duration = Duration::from_secs(7);
/// Ten jobs in this time, and what the kills waste, are within the 180 registrations that GitHub allows a minute.
const WAVE: Duration = Duration::from_millis(4500);

async fn wait_for(github: &GitHub, holds: impl Fn(Counts) -> bool) {
    // GitHub can refuse for a minute.
    let waited = timeout(2 * PATIENCE, github.wait_until(|state| holds(state.counts()))).await;
    assert!(waited.is_ok(), "jobs are stranded: {:?}", github.counts());
}

async fn no_job_is_stranded_or_killed(trial: Trial<impl Subject>, jobs_a_kill: usize) {
    let (kills, seed) = (setting("KILLS", 4), setting("SEED", fastrand::u64(..)));
    println!("SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut trial = trial.pool("idle_timeout = '2s'").start();
    let (github, begun) = (trial.github.clone(), Instant::now());

    for wave in 0..kills {
        sleep_until(begun + WAVE * wave as u32).await;
        // Over a backlog, each kill would waste 50 registrations, and a crash loop is all that is tested.
        wait_for(&github, |counts| counts.queued <= jobs_a_kill).await;
        let midway = github.counts().registered + random.usize(1..=jobs_a_kill);
        let length = Duration::from_millis(random.u64(..3000));
        trial.queue(trial.job(&format!("wave-{wave}")).matrix(jobs_a_kill).takes(length));
        // A launch is over in milliseconds, so chance alone would seldom hit one.
        if random.bool() {
            let _ =
                timeout(LONGEST_LIFE, github.wait_until(|state| state.counts().registered >= midway)).await;
            sleep(Duration::from_millis(random.u64(..40))).await;
        } else {
            sleep(LONGEST_LIFE.mul_f64(random.f64())).await;
        }
        assert!(trial.dispatcher().is_running());
        trial.dispatcher().restart();
    }

    let jobs = kills * jobs_a_kill;
    wait_for(&github, |counts| counts.finished == jobs).await;
    let (taken, last_job) = (begun.elapsed(), Instant::now());
    ends_clean(&mut trial, jobs).await;
    let (counts, refusals) = (github.counts(), github.traffic().limits_tripped());
    println!(
        "{jobs} jobs in {taken:.0?}, clean {:.1?} later, {refusals} refusals: {counts:?}",
        last_job.elapsed()
    );
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn kills_at_random_moments_cost_no_job_on_nomad() {
    // Nomad's process for the logs would double the cost of a runner.
    let jobspec = r#"{{#*inline "in_task"}}logs { disabled = true }
        {{/inline}}{{> built-in}}"#;
    let trial = trial::<Nomad<Process>>().await.file("quiet.hbs", jobspec).pool("jobspec = 'quiet.hbs'");
    no_job_is_stranded_or_killed(trial, 10).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn kills_at_random_moments_cost_no_job_on_docker() {
    no_job_is_stranded_or_killed(trial::<Docker>().await, 3).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn kills_at_random_moments_cost_no_job_on_kubernetes() {
    no_job_is_stranded_or_killed(trial::<Kubernetes>().await, 3).await;
}

#[tokio::test]
async fn kills_at_random_moments_cost_no_job_on_the_host() {
    no_job_is_stranded_or_killed(trial::<Process>().await, 10).await;
}
