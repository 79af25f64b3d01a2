//! What is on disk for one runner. Only `home` belongs to the runner's account.
//!
//! ```text
//! <directory>/<runner>/
//!   metadata.json   written by the daemon
//!   supervisor      its pid; locked for as long as it lives, so a recycled pid misleads nobody
//!   state.json      written by the supervisor
//!   <name>.log      the output of each process
//!   home/           the runner's own directory
//! ```

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions, Permissions, TryLockError},
    io::{self, Write as _},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::host;
use crate::model::{Metadata, Phase};

const METADATA: &str = "metadata.json";
const SUPERVISOR: &str = "supervisor";
const STATE: &str = "state.json";

/// Other accounts can pass through such a directory, but not list it.
pub const PASSABLE: u32 = 0o711;
pub const PRIVATE: u32 = 0o700;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Starting { detail: String },
    Running { pid: i32 },
    Ended { reason: String, exit_code: Option<i64> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record(pub PathBuf);

impl Record {
    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    /// Makes the directory, and returns the locked file that the supervisor is to inherit.
    pub fn create(&self, metadata: &Metadata) -> io::Result<File> {
        create_directory(&self.0, PASSABLE)?;
        self.write(METADATA, &metadata.to_map())?;
        let lock = self.open(SUPERVISOR)?;
        lock.lock()?;
        Ok(lock)
    }

    pub fn log(&self, process: &str) -> io::Result<File> {
        self.open(&format!("{process}.log"))
    }

    pub fn set_state(&self, state: &State) -> io::Result<()> {
        self.write(STATE, state)
    }

    pub fn metadata(&self) -> io::Result<Option<Metadata>> {
        let map: BTreeMap<String, String> = self.read(METADATA)?.unwrap_or_default();
        Ok(Metadata::read(|key| map.get(key)))
    }

    pub fn phase(&self) -> io::Result<Phase> {
        // In this order: a supervisor writes its last state, and then exits.
        let is_supervised = self.is_supervised()?;
        Ok(match self.read(STATE)? {
            Some(State::Ended { reason, exit_code }) => Phase::ended(reason, exit_code),
            Some(State::Running { pid }) if is_supervised || self.strays().contains(&Pid::from_raw(pid)) => {
                Phase::Running
            }
            Some(State::Starting { detail }) if is_supervised => Phase::Starting { detail: Some(detail) },
            None if is_supervised => Phase::Starting { detail: None },
            None => Phase::Partial,
            Some(_) => {
                Phase::ended("the runner is gone, and its supervisor was killed or the host restarted", None)
            }
        })
    }

    pub fn is_supervised(&self) -> io::Result<bool> {
        match optional(File::open(self.0.join(SUPERVISOR)))?.map(|file| file.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// The supervisor's pid, which is also the id of the runner's session.
    pub fn supervisor(&self) -> Option<Pid> {
        self.read(SUPERVISOR).ok()?.filter(|pid| *pid > 1).map(Pid::from_raw)
    }

    /// What is left of the session after its supervisor was killed. A later session may have got
    /// the same id, so it counts as ours only if one of its processes works in our directory.
    pub fn strays(&self) -> Vec<Pid> {
        let (session, home) = (self.supervisor(), self.home());
        let members: Vec<_> = host::processes().filter(|process| Some(process.session) == session).collect();
        let is_ours =
            members.iter().filter_map(host::Entry::working_directory).any(|at| at.starts_with(&home));
        members.iter().filter(|_| is_ours).map(|process| process.pid).collect()
    }

    fn open(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(self.0.join(name))
    }

    /// A file that a power cut has left unreadable counts as missing.
    fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        Ok(optional(fs::read(self.0.join(name)))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.persist(self.0.join(name))?;
        Ok(())
    }
}

/// With exactly this mode, whatever the umask.
pub fn create_directory(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Removes a tree, also one with read-only directories, such as Go's module cache.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fn unlock(directory: &Path) -> io::Result<()> {
        fs::set_permissions(directory, Permissions::from_mode(PRIVATE))?;
        let entries = fs::read_dir(directory)?.flatten();
        let mut directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        directories.try_for_each(|entry| unlock(&entry.path()))
    }
    let removed = match fs::remove_dir_all(path) {
        // Root needs no such help, and must not change modes by paths that a runner can redirect.
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied && !nix::unistd::geteuid().is_root() =>
        {
            unlock(path).and_then(|()| fs::remove_dir_all(path))
        }
        outcome => outcome,
    };
    optional(removed).map(drop)
}

fn optional<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
