//! The Unix socket through which commands reach a daemon on their own host.
//!
//! Each daemon has one, `<owner hash>-<hash of its file's path>-<random>.sock`, in a directory that only its
//! user can enter. So a command finds exactly the copies that run its config, whatever ports they have.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::{
        fs::{DirBuilderExt, MetadataExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, ensure};
use nix::unistd::geteuid;
use reqwest::Method;
use tokio::net::UnixListener;

use crate::{
    config::{Config, Environment},
    model::{Owner, short_hash},
    server::CONNECTION_LIFETIME,
};

const RUNTIME_DIR_VARIABLE: &str = "GHA_DISPATCHER_RUNTIME_DIR";
/// The first is writable even in a container with a read-only root. macOS has only the second.
const RUNTIME_DIRS: [&str; 2] = ["/dev/shm", "/tmp"];

/// Removes the socket when dropped.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) fn bind(config: &Config) -> Result<(UnixListener, SocketFile)> {
    let mut trouble = anyhow!("there is no directory for it");
    for directory in directories(&config.environment) {
        match bind_in(&directory, config) {
            Ok(bound) => return Ok(bound),
            Err(error) => trouble = error.context(format!("cannot use {}", directory.display())),
        }
    }
    Err(trouble.context(format!("set {RUNTIME_DIR_VARIABLE} to a directory that the daemon can write")))
}

fn bind_in(directory: &Path, Config { owner, path, .. }: &Config) -> Result<(UnixListener, SocketFile)> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    for left_by_crash in sockets(directory, owner.hash())?.filter(|path| is_dead(path)) {
        let _ = fs::remove_file(left_by_crash);
    }
    // Not the process id, which is 1 in each container of a pod.
    let path = directory.join(format!("{}-{}-{:08x}.sock", owner.hash(), mark_of(path), fastrand::u32(..)));
    Ok((UnixListener::bind(&path)?, SocketFile(path)))
}

fn directories(environment: &Environment) -> Vec<PathBuf> {
    let parents =
        environment.setting(RUNTIME_DIR_VARIABLE).map_or(RUNTIME_DIRS.into(), |parent| vec![parent]);
    parents.iter().map(|parent| Path::new(parent).join(format!("gha-dispatcher-{}", geteuid()))).collect()
}

/// The same however the path is spelt. The file itself may be missing, or a link that is moved on each change.
fn mark_of(file: &Path) -> String {
    let file = std::path::absolute(file).unwrap_or_default();
    let directory = file.parent().and_then(|directory| directory.canonicalize().ok()).unwrap_or_default();
    short_hash(&directory.join(file.file_name().unwrap_or_default()).to_string_lossy())
}

/// The sockets whose names have `hash`, which may be empty. Anyone could have made the directory, so that is checked.
fn sockets(directory: &Path, hash: &str) -> Result<impl Iterator<Item = PathBuf> + use<>> {
    let metadata = directory.symlink_metadata()?;
    let is_private =
        metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o077 == 0;
    ensure!(is_private, "it is not a directory that only this user can enter");
    let part = format!("{hash}-");
    let entries = directory.read_dir()?.flatten();
    let is_wanted = move |name: &str| name.contains(&part) && name.ends_with(".sock");
    Ok(entries
        .filter(move |entry| entry.file_name().to_str().is_some_and(&is_wanted))
        .map(|entry| entry.path()))
}

fn living(environment: &Environment, hash: &str) -> Vec<PathBuf> {
    let directories = directories(environment);
    let sockets = directories.iter().filter_map(|directory| sockets(directory, hash).ok()).flatten();
    sockets.filter(|socket| !is_dead(socket)).collect()
}

fn is_dead(socket: &Path) -> bool {
    UnixStream::connect(socket).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// A command's line to one running daemon.
pub struct Client(reqwest::Client);

impl Client {
    /// The daemons that this user runs on this host: those of `owner`, or else all.
    pub fn find(environment: &Environment, owner: Option<&Owner>) -> Result<Vec<Self>> {
        living(environment, owner.map_or("", Owner::hash)).into_iter().map(Self::connect).collect()
    }

    /// The copies that were started on the file at `path`, whatever it holds now. There are none if it
    /// serves several deployments, which their environments tell apart.
    pub fn started_on(environment: &Environment, path: &Path) -> Result<Vec<Self>> {
        let sockets = living(environment, &mark_of(path));
        let owners: BTreeSet<_> =
            sockets.iter().map(|socket| socket.file_name()?.to_str()?.split('-').next()).collect();
        sockets.iter().filter(|_| owners.len() == 1).cloned().map(Self::connect).collect()
    }

    fn connect(socket: PathBuf) -> Result<Self> {
        let http = reqwest::Client::builder().unix_socket(socket).tls_certs_only([]);
        Ok(Self(http.timeout(CONNECTION_LIFETIME).build()?))
    }

    /// The copies that run `config`. There is at least one.
    pub fn of(config: &Config) -> Result<Vec<Self>> {
        let daemons = Self::find(&config.environment, Some(&config.owner))?;
        ensure!(
            !daemons.is_empty(),
            "this user runs no dispatcher named `{}` on this host\n  \
             fix: run this where the daemon runs, as its user and with its config and environment",
            config.name
        );
        Ok(daemons)
    }

    /// The body of the answer. That of a refusal is the error.
    pub async fn call(&self, method: Method, path: &str) -> Result<String> {
        let response = self.0.request(method, format!("http://localhost{path}")).send().await;
        let response = response.context("the daemon does not answer")?;
        let (status, body) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{} ({status})", body.trim());
        Ok(body)
    }
}
