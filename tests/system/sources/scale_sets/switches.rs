//! One day's work, under each answer that the simulator has to what is not known of GitHub.

use std::time::Duration;

use gha_dispatcher::sim::{Conclusion, Faults, Job, Pairing, Settings, TokenKind};
use tokio::time::sleep;

use super::rig::{POOL, Rig, job, seconds};

type Switch = fn(&mut Settings, &mut Faults);

/// A test for each switch in its other position, and one for all of them together.
macro_rules! switches {
    ($($name:ident: $flip:expr,)+) => {
        $(
            #[tokio::test(start_paused = true)]
            async fn $name() {
                survives(&[$flip]).await;
            }
        )+

        #[tokio::test(start_paused = true)]
        async fn all_at_once() {
            survives(&[$($flip),+]).await;
        }
    };
}

switches! {
    none: |_, _| {},
    must_acquire: |it, _| it.scale_sets.must_acquire = true,
    urls_have_queries: |it, _| it.scale_sets.urls_have_queries = true,
    byte_order_marks: |it, _| it.scale_sets.byte_order_marks = true,
    capitalized: |it, _| it.scale_sets.capitalized = true,
    numeric_status: |it, _| it.scale_sets.numeric_status = true,
    plain_text_errors: |it, _| it.scale_sets.plain_text_errors = true,
    short_lists: |it, _| it.scale_sets.longest_list = 2,
    drops_extra_labels: |it, _| it.scale_sets.drops_extra_labels = true,
    labels_can_change: |it, _| it.scale_sets.labels_can_change = true,
    short_polls: |it, _| it.scale_sets.long_poll = seconds(2),
    lasting_sessions: |it, _| it.scale_sets.session_timeout = seconds(3600),
    short_admin_tokens: |it, _| it.scale_sets.admin_token_lifetime = seconds(20),
    short_queue_tokens: |it, _| it.scale_sets.queue_token_lifetime = seconds(7),
    whole_backlog: |it, _| it.scale_sets.truncates_backlog = false,
    historic_statistics: |it, _| it.scale_sets.historic_statistics = true,
    assigns_before_first_poll: |it, _| it.scale_sets.assigns_before_first_poll = true,
    shows_jobs_beyond_capacity: |it, _| it.scale_sets.shows_jobs_beyond_capacity = true,
    zero_capacity_strands: |it, _| it.scale_sets.zero_capacity_strands = true,
    hasty_reassignment: |it, _| it.scale_sets.assignment_timeout = seconds(8),
    reassignment_changes_job_id: |it, _| {
        (it.scale_sets.reassignment_keeps_job_id, it.scale_sets.assignment_timeout) = (false, seconds(8));
    },
    last_assignment_strands: |it, _| it.scale_sets.after_last_assignment = None,
    dead_session_polls_401: |it, _| it.scale_sets.statuses.poll_dead_session = 401,
    dead_session_polls_400: |it, _| it.scale_sets.statuses.poll_dead_session = 400,
    dead_session_refreshes_400: |it, _| it.scale_sets.statuses.refresh_dead_session = 400,
    second_acknowledgement_404: |it, _| it.scale_sets.statuses.acknowledge_twice = 404,
    busy_set_stays: |it, _| it.scale_sets.statuses.delete_busy_set = 400,
    missing_set_registers_400: |it, _| it.scale_sets.statuses.register_in_missing_set = 400,
    unknown_runner_404: |it, _| it.scale_sets.statuses.remove_unknown_runner = 404,
    busy_runner_409: |it, _| it.scale_sets.statuses.remove_busy_runner = 409,
    adversarial_pairing: |it, _| it.pairing = Pairing::Adversarial,
    strict_runner_names: |it, _| it.quirks.strict_runner_names = true,
    rerun_keeps_job_ids: |it, _| it.quirks.rerun_keeps_job_ids = true,
    slow_deletions: |it, _| it.quirks.deletion_lag = seconds(20),
    empty_polls: |_, it| it.scale_sets.empty_polls = 3,
    empty_queue_urls: |_, it| it.scale_sets.empty_queue_urls = 2,
    uncounted_reruns: |_, it| it.scale_sets.uncounted_reruns = true,
    late_completions: |_, it| it.scale_sets.completion_delay = seconds(40),
    no_completions: |_, it| it.scale_sets.completion_delay = Duration::MAX,
    early_completions: |_, it| it.scale_sets.early_completions = true,
    stale_busy: |_, it| it.stale_busy = seconds(45),
}

/// Not with the others: a job that is neither named nor counted cannot be known of.
#[tokio::test(start_paused = true)]
async fn totals_of_zero() {
    survives(&[|settings, faults| {
        (settings.scale_sets.truncates_backlog, faults.scale_sets.zero_assigned) = (false, true)
    }])
    .await;
}

async fn survives(switches: &[Switch]) {
    let (rig, mut faults) = (Rig::new(), Faults::default());
    rig.github.configure(|settings| switches.iter().for_each(|flip| flip(settings, &mut faults)));
    rig.github.faults(|in_force| *in_force = faults);
    let pools = "ci = { labels = ['ci', 'linux'], command = ['run'], max = 60, idle_timeout = '5s' }";
    let first = rig.start(pools).await;

    // More than a message holds, and than the pool does.
    rig.queue(job("long").endless());
    rig.queue(job("burst").matrix(70));
    rig.succeed_within(60, 70).await;

    // Jobs that no runner takes for a while, of which one is cancelled.
    rig.github.faults(|faults| faults.hold_assignment = true);
    let (run, cancelled) = (rig.queue(job("held")), rig.queue(job("cancelled")));
    sleep(seconds(9)).await;
    rig.github.cancel(cancelled);
    rig.github.faults(|faults| faults.hold_assignment = false);
    rig.succeed_within(20, 71).await;

    rig.github.evict_sessions();
    rig.github.expire_tokens(TokenKind::Admin);
    rig.queue(job("after the eviction"));
    rig.succeed_within(20, 72).await;

    // A restart with other labels, while a job runs in the old set.
    first.terminate().await;
    rig.queue(job("meanwhile"));
    rig.start(&pools.replace("'ci', 'linux'", "'new'")).await;
    rig.queue(Job::new("new", ["new"]));
    rig.succeed_within(30, 74).await;
    sleep(seconds(60)).await;
    assert_eq!(rig.job("long").conclusion, None);
    rig.finish("long");
    rig.within(60, "the old set goes", |state| state.scale_sets().count() == 1).await;
    assert_eq!(rig.job("long").conclusion, Some(Conclusion::Success));

    // A second deployment, whose set is deleted, and whose only job is a re-run.
    let rig = Rig { name: "second", ..rig };
    rig.start(POOL).await;
    rig.github.delete_scale_set(rig.github.scale_sets()[1].id);
    rig.github.rerun(run);
    rig.within(20, "the re-run succeeds", |state| {
        state
            .job_named("held")
            .is_some_and(|job| job.attempt == 2 && job.conclusion == Some(Conclusion::Success))
    })
    .await;

    rig.ends_clean().await;
    assert!(rig.github.counts().registered <= 90, "{:?}", rig.github.counts());
}
