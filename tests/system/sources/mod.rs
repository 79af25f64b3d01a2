//! The ways of learning of jobs: on a [`Stage`] with the real binary and a real Nomad, or where hours
//! have to pass, in a [`Rehearsal`].

mod app;
mod deliveries;
mod host;
mod network;
mod organization;
mod receiver;
mod rehearsal;
mod scale_sets;
mod scenarios;
mod stage;
mod switches;

use rehearsal::{LATENCY, Rehearsal, WEBHOOK};
use stage::{LABEL, REPOSITORY, Source, Stage, WEBHOOK_SECRET, job};

/// A module with one test for each of [`scenarios`].
macro_rules! suite {
    ($module:ident: $source:expr) => {
        suite!($module: $source => each_job_of_a_matrix_gets_one_runner,
            jobs_queued_before_the_start_run, a_pipeline_runs_stage_by_stage, a_gated_job_runs_once_approved,
            a_cancelled_job_leaves_nothing, a_crash_kills_no_job, jobs_that_are_not_ours_start_nothing);
    };
    ($module:ident: $source:expr => $($scenario:ident),+) => {
        mod $module {
            use super::*;
            $(
                #[tokio::test]
                #[ignore = "needs Nomad"]
                async fn $scenario() {
                    scenarios::$scenario(Stage::new($source).await).await;
                }
            )+
        }
    };
}

suite!(by_poll: Source::Poll);
suite!(by_webhook: Source::Webhook);
suite!(by_scale_set: Source::ScaleSet);
