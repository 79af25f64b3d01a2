//! Calls to `scripts/testbed`, which alone knows how to start a Nomad and build the test image.

use std::{process::Command, sync::Once};

pub fn command() -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/testbed"))
}

/// Returns the standard output of a command that must succeed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().expect("scripts/testbed starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// A local Docker image of BusyBox, with the simulated runner as `/home/runner/run.sh`. It runs as uid 1001,
/// and reaches the simulated GitHub only on the host's network.
pub fn runner_image() -> &'static str {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| drop(run(command().arg("image"))));
    "gha-dispatcher-test:1"
}
