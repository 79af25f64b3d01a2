//! Where a reader would paste a block.

use std::{collections::BTreeMap, env, fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::support::BINARY;

/// A copy of the project's files that the pages use, with `gha-dispatcher` installed. Of the test's own
/// environment, only `PATH` gets through.
pub struct Shell {
    root: TempDir,
    env: BTreeMap<String, String>,
}

impl Shell {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let copy = Command::new("cp").args(["-R", "config", "deploy", "jobspecs"]).arg(root.path()).status();
        assert!(copy.unwrap().success());
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), env::var("PATH").unwrap());
        let home = root.path().display().to_string();
        Self { root, env: BTreeMap::new() }.envs([("PATH", path), ("HOME", home)])
    }

    pub fn envs(mut self, env: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.env.extend(env.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn write(&self, name: &str, content: &str) {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// It stops at the first line that fails.
    pub fn command(&self, script: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]).current_dir(&self.root).env_clear().envs(&self.env);
        bash
    }

    /// Runs `script`, which must succeed, with each of its `placeholders` filled in. Returns what it prints.
    pub async fn run(&self, script: &str, placeholders: &[(&str, &str)]) -> String {
        let script = placeholders.iter().fold(script.to_owned(), |script, (placeholder, value)| {
            assert!(script.contains(placeholder), "there is no `{placeholder}` in:\n{script}");
            script.replace(placeholder, value)
        });
        let mut bash = tokio::process::Command::from(self.command(&script));
        let output = bash.kill_on_drop(true).output().await.unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{script}\nfailed with:\n{out}{errors}");
        out
    }
}
