//! A local repository, and the host's git for the test image, which has none.

use std::{
    fs,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::Host;
use crate::contract::quoted;

pub struct Repository(TempDir);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.git("init --quiet --initial-branch=main");
        repository
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn git(&self, words: &str) -> String {
        let mut command = Command::new("git");
        command.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(words.split(' '));
        let output = command.current_dir(self.path()).env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Returns the commit's id.
    pub fn commit(&self, file: &str, content: &str) -> String {
        let path = self.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.git("add --all");
        self.git("commit --quiet --message=change");
        self.git("rev-parse HEAD")
    }

    /// Answers a request of git's HTTP protocol, and names the kind of the answer.
    pub fn upload_pack(&self, is_first: bool, request: &[u8]) -> (&'static str, Vec<u8>) {
        let mut command = Command::new("git");
        command.args(["upload-pack", "--stateless-rpc"]).args(is_first.then_some("--advertise-refs"));
        let mut child =
            command.arg(self.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(request).unwrap();
        let reply = child.wait_with_output().unwrap().stdout;
        match is_first {
            true => ("advertisement", [b"001e# service=git-upload-pack\n0000", &reply[..]].concat()),
            false => ("result", reply),
        }
    }

    /// A task's `git`, as an inline table.
    pub fn table(&self, host: &impl Host, reference: &str) -> String {
        let mut keys = host.container_keys();
        if !keys.is_empty() {
            keys.push(format!(
                "mounts = [{}], user = {}",
                host_mounts(&[self.path()]),
                nix::unistd::geteuid()
            ));
            keys.push("env.PATH = '/bin:/usr/local/bin:/usr/bin'".into());
        }
        keys.push(format!("url = {}, ref = {}, cpu = 0.1", quoted(self.path()), quoted(reference)));
        format!("{{ {} }}", keys.join(", "))
    }
}

/// Lets a container run the host's programs, and read `more`.
pub fn host_mounts(more: &[&Path]) -> String {
    let paths = ["/usr", "/lib", "/lib64"].map(Path::new).into_iter().chain(more.iter().copied());
    let mount = |path| format!("{{ host = {0}, path = {0}, read_only = true }}", quoted(path));
    paths.filter(|path| path.exists()).map(mount).collect::<Vec<_>>().join(", ")
}
