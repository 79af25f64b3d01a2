use std::{fs, process::Command};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};
use tempfile::TempDir;

use super::{Subject, quoted};
use crate::support::BINARY;

pub struct Process {
    pub directory: TempDir,
    /// The rest of `[process]`.
    pub settings: String,
}

impl Subject for Process {
    async fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), settings: format!("user = {}", geteuid()) }
    }

    fn table(&self) -> String {
        format!("[process]\ndirectory = {}\n{}", quoted(self.directory.path()), self.settings)
    }

    fn container_keys(&self) -> Vec<String> {
        Vec::new()
    }

    fn pool_keys(&self) -> Vec<String> {
        Vec::new()
    }

    fn runner_command(&self) -> Vec<String> {
        vec![BINARY.into(), "sim-runner".into()]
    }

    fn exit_words(code: u8) -> String {
        format!("exited with code {code}")
    }

    async fn objects(&self, prefix: &str) -> Vec<String> {
        let names = fs::read_dir(&self.directory).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter_map(|name| name.into_string().ok()).filter(|name| name.starts_with(prefix)).collect()
    }

    /// Every file on disk.
    async fn description(&self, runner: &str) -> String {
        let grep = Command::new("grep").arg("-ra").arg("").arg(self.directory.path().join(runner)).output();
        String::from_utf8_lossy(&grep.unwrap().stdout).into()
    }

    async fn plant(&self, name: &str) {
        fs::create_dir(self.directory.path().join(name)).unwrap();
    }

    fn clear(&self, prefix: &str) {
        let records = fs::read_dir(&self.directory).unwrap().flatten();
        for record in records.filter(|record| record.file_name().to_string_lossy().starts_with(prefix)) {
            let path = record.path().join("supervisor");
            if fs::File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err())
                && let Ok(pid) = fs::read_to_string(path).unwrap().trim().parse()
            {
                let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
            }
        }
    }
}

contract!(Process,);
cases!(
    Process,
    [
        delivery::files_arrive_whole_with_their_modes,
        delivery::the_reason_for_a_failure_masks_secrets,
        delivery::init_containers_run_in_order_before_the_runner,
    ]
);
cases!(
    Process,
    #[ignore = "needs Nomad"]
    [delivery::secrets_come_from_nomad_variables]
);
