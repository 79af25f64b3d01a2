//! What every backend must do, written once and run against each through the real binary.
//!
//! A backend's file implements [`Subject`] and names the cases that apply to it.

/// Makes a test of each case, for one subject.
macro_rules! cases {
    ($subject:ty, $(#[$ignore:meta])? []) => {};
    ($subject:ty, $(#[$ignore:meta])? [$module:ident::$case:ident $(, $modules:ident::$cases:ident)* $(,)?]) => {
        #[tokio::test]
        $(#[$ignore])?
        async fn $case() {
            $crate::contract::$module::$case(<$subject as $crate::contract::Subject>::new().await).await;
        }
        cases!($subject, $(#[$ignore])? [$($modules::$cases),*]);
    };
}

/// The cases that hold for every backend.
macro_rules! contract {
    ($subject:ty, $(#[$ignore:meta])?) => {
        cases!($subject, $(#[$ignore])? [
            life::each_job_gets_a_runner_and_nothing_is_left,
            life::a_sidecar_ends_with_the_runner,
            life::a_runner_that_no_job_needs_is_ended,
            life::a_failure_is_reported_with_its_exit_code,
            life::a_missing_program_is_reported_by_name,
            life::a_failed_init_keeps_the_runner_from_starting,
            life::a_running_job_survives_a_crash_and_is_found_again,
            life::a_runner_that_ends_while_no_daemon_runs_is_cleaned_up,
            life::a_crash_during_init_strands_no_job_and_leaves_nothing,
            life::another_owners_work_is_untouched,
            delivery::secrets_arrive_whole_and_show_nowhere_else,
            delivery::a_sidecars_secret_is_not_the_runners,
            delivery::text_arrives_as_written,
        ]);
    };
}

/// The cases that hold wherever runners are containers.
macro_rules! container_contract {
    ($subject:ty, $(#[$ignore:meta])?) => {
        cases!($subject, $(#[$ignore])? [
            delivery::files_arrive_whole_with_their_modes,
            containers::user_group_and_working_directory_apply,
            containers::volumes_and_files_work_for_any_user_on_a_read_only_root,
            containers::a_host_path_is_mounted_as_asked,
            containers::privilege_and_sysctls_come_only_when_asked,
            containers::the_runner_reaches_a_sidecar_on_localhost_even_after_it_has_failed,
            containers::memory_is_a_limit,
            dind::a_runner_waits_for_its_docker_daemon_and_shares_paths_and_ports_with_it,
        ]);
    };
}

mod containers;
mod delivery;
mod dind;
mod life;
mod sizing;
mod trial;

mod docker;
mod kubernetes;
mod nomad;
mod process;

pub use docker::Docker;
pub use kubernetes::Kubernetes;
pub use life::ORPHANS_ARE_GONE;
pub use nomad::Nomad;
pub use process::Process;
pub use trial::{Outbox, Trial, is_running, marker, quoted};

/// A real backend, as one test sees it.
pub trait Subject: Sized {
    async fn new() -> Self;

    /// The backend's table in the config.
    fn table(&self) -> String;

    /// The dispatcher's environment.
    fn env(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What each container needs, as TOML keys: its image, if any.
    fn container_keys(&self) -> Vec<String>;

    /// What else a pool needs, so that its runners reach the simulated GitHub on loopback.
    fn pool_keys(&self) -> Vec<String>;

    /// Starts the simulated runner.
    fn runner_command(&self) -> Vec<String>;

    /// How the backend's reason for a failure states an exit code.
    fn exit_words(code: u8) -> String;

    /// The name of everything on the backend that begins with `prefix`, found without our code.
    async fn objects(&self, prefix: &str) -> Vec<String>;

    /// All that the backend shows of a running runner, outside the place where it keeps secrets.
    async fn description(&self, runner: &str) -> String;

    /// Makes what would be a runner's workload, as someone else would under this name.
    async fn plant(&self, name: &str);

    /// Removes what a test has left under `prefix`, unless dropping the subject does that.
    fn clear(&self, _prefix: &str) {}
}
