//! The simulator's switches for the REST API that the seeded tests leave alone.

use std::time::Duration;

use gha_dispatcher::sim::{Behaviour, Workflow};
use tokio::time::sleep;

use super::{REPOSITORY, Rehearsal, job};

const SECOND: Duration = Duration::from_secs(1);

async fn started() -> Rehearsal {
    let rehearsal = Rehearsal::new(REPOSITORY, "");
    rehearsal.start().await;
    rehearsal
}

async fn ends_clean(rehearsal: &Rehearsal, jobs: usize) {
    rehearsal.succeed_within(300, jobs).await;
    sleep(120 * SECOND).await;
    let counts = rehearsal.github.counts();
    assert_eq!((counts.registrations, counts.killed), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_run_of_a_deleted_fork_is_served_and_so_is_its_rerun() {
    let rehearsal = started().await;
    rehearsal.github.configure(|settings| {
        let quirks = &mut settings.quirks;
        (quirks.forks_are_deleted, quirks.rerun_renews_created_at, quirks.labels_keep_case) =
            (true, true, true);
    });
    let run = rehearsal.github.queue(REPOSITORY, Workflow::from(job("build")).forked());
    ends_clean(&rehearsal, 1).await;
    rehearsal.github.rerun(run);
    ends_clean(&rehearsal, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_runner_whose_config_lapses_as_it_boots_is_replaced() {
    let rehearsal = started().await;
    let github = &rehearsal.github;
    github.configure(|settings| {
        (settings.quirks.unused_config_lifetime, settings.runner) =
            (Some(5 * SECOND), Behaviour::boots_in(10 * SECOND));
    });
    github.queue(REPOSITORY, job("build"));
    rehearsal.within(60, "a second runner is registered", |state| state.counts().registered > 1).await;
    github.configure(|settings| settings.runner = Behaviour::default());
    ends_clean(&rehearsal, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_burst_gets_through_limits_that_are_stricter_than_we_reckon() {
    let rehearsal = started().await;
    rehearsal.github.configure(|settings| {
        (settings.limits.points_are_shared, settings.limits.registrations_are_content) = (true, true);
    });
    rehearsal.github.queue(REPOSITORY, job("build").matrix(100));
    ends_clean(&rehearsal, 100).await;
    assert!(rehearsal.github.traffic().limits_tripped() > 0);
}
