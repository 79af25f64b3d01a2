//! Tasks, written once and run against each backend through the real binary.
//!
//! A backend's file implements [`Host`] and names the cases that apply to it.

/// Makes a test of each case, for one host.
macro_rules! task_cases {
    ($host:ty, #[$ignore:meta] [$($module:ident::$case:ident),* $(,)?]) => {$(
        #[tokio::test]
        #[$ignore]
        async fn $case() {
            $crate::tasks::$module::$case($crate::tasks::Chores::<$host>::new().await).await;
        }
    )*};
}

/// The cases that hold wherever tasks run.
macro_rules! once_contract {
    ($host:ty, #[$ignore:meta]) => {
        task_cases!(
            $host,
            #[$ignore]
            [
                once::output_and_exit_code_come_back_and_can_be_read_again,
                once::secrets_arrive_and_nothing_is_left,
                once::a_program_that_cannot_start_is_a_failure_with_its_name,
                once::a_timeout_ends_the_run,
                once::ctrl_c_stops_the_run_and_a_closed_pipe_does_not,
                once::retries_are_afresh_or_in_place,
                once::each_completion_has_its_index,
                once::of_several_who_start_a_run_at_once_one_succeeds,
                once::a_run_can_replace_another_or_run_beside_it,
                once::a_repository_is_checked_out_at_its_ref,
            ]
        );
    };
}

/// The cases that hold wherever tasks have schedules.
macro_rules! schedule_contract {
    ($host:ty, #[$ignore:meta]) => {
        task_cases!(
            $host,
            #[$ignore]
            [
                schedule::a_schedule_fires_with_current_secrets_until_it_is_removed,
                schedule::a_suspended_schedule_starts_nothing,
                schedule::runs_overlap_only_if_that_is_allowed,
            ]
        );
    };
}

mod chores;
mod git;
mod once;
mod schedule;

mod docker;
mod kubernetes;
mod nomad;
mod offline;

pub use chores::{Chores, Ran};

use crate::contract::Subject;

/// A real backend that runs tasks.
pub trait Host: Subject {
    /// The most frequent schedule that it can keep.
    const OFTEN: &str = "* * * * *";
    /// Whether it keeps a container's standard error apart from its standard output.
    const HAS_STDERR: bool = true;

    /// Follows output that the backend would otherwise drop, as its container ends or restarts.
    const LINGER: &str = "";

    /// Gives the dispatcher what tasks need beyond runners.
    async fn grant(&self) {}

    /// The names of the objects under `prefix` that hold a secret, found without our code.
    async fn secret_holders(&self, prefix: &str) -> Vec<String>;
}
