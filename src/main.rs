use gha_dispatcher::{backend::process, cli};

fn main() -> std::process::ExitCode {
    // The process backend runs this program once more for each runner.
    process::supervise_if_asked().unwrap_or_else(cli::main)
}
