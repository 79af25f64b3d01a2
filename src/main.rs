use std::process::ExitCode;

fn main() -> ExitCode {
    // The process backend runs this program once more for each runner.
    gha_dispatcher::backend::process::supervise_if_asked().unwrap_or(ExitCode::SUCCESS)
}
