//! All that a supervisor needs to know. It holds secrets, and so travels through a pipe.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use super::{
    Processes,
    account::Identity,
    dialect::{IMAGE_HOME, ProcessSpec, Spec},
    record::{PRIVATE, Record, create_directory},
};
use crate::{
    backend::{Order, files_of},
    model::{Container, Delivery, Target},
};

const TEMPORARY: &str = "tmp";

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub record: Record,
    pub identity: Identity,
    runner_dir: Option<PathBuf>,
    /// Mode and content, by path within the runner's directory.
    files: BTreeMap<PathBuf, (u32, String)>,
    pub init: Vec<Step>,
    pub sidecars: Vec<Step>,
    pub runner: Step,
    /// To be masked in the reason for a failure.
    pub secrets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub process: ProcessSpec,
}

impl Brief {
    pub fn new(backend: &Processes, order: &Order, mut spec: Spec, secrets: &[Delivery]) -> Result<Self> {
        let (record, workload) = (backend.record(&order.runner), &order.workload);
        let mut basics = backend.inherited.clone();
        basics.extend([
            ("HOME".into(), record.home().display().to_string()),
            ("TMPDIR".into(), record.home().join(TEMPORARY).display().to_string()),
            ("USER".into(), backend.identity.name.clone()),
            ("LOGNAME".into(), backend.identity.name.clone()),
        ]);
        let mut step = |container: &Container| {
            let name = container.name.clone();
            let mut process =
                spec.processes.remove(&name).with_context(|| format!("there is no `{name}`"))?;
            let mut env = basics.clone();
            env.extend(container.plain_env().map(|(name, text)| (name.into(), text.into())));
            env.append(&mut process.env);
            for delivery in secrets.iter().filter(|delivery| delivery.container == name) {
                if let Target::Env(variable) = &delivery.target {
                    env.insert(variable.clone(), delivery.value.expose_secret().into());
                }
            }
            anyhow::Ok(Step { name, process: ProcessSpec { env, ..process } })
        };
        let files = workload.containers().flat_map(|container| files_of(container, secrets));
        let files = files.filter_map(|(path, mode, content)| {
            Some((path.strip_prefix(IMAGE_HOME)?.into(), (mode, content.into())))
        });
        Ok(Self {
            init: workload.init.iter().map(&mut step).collect::<Result<_>>()?,
            sidecars: workload.sidecars.iter().map(&mut step).collect::<Result<_>>()?,
            runner: step(&workload.main)?,
            files: files.collect(),
            secrets: secrets.iter().map(|delivery| delivery.value.expose_secret().into()).collect(),
            identity: backend.identity.clone(),
            runner_dir: backend.runner_dir.clone(),
            record,
        })
    }

    /// Fills the runner's directory. It stays ours until the last moment, so that another runner of
    /// the same account cannot plant a link for us to follow.
    pub fn furnish(&self) -> Result<()> {
        let home = self.record.home();
        create_directory(&home, PRIVATE)?;
        if let Some(source) = &self.runner_dir {
            copy_entries(source, &home).with_context(|| format!("cannot copy {}", source.display()))?;
        }
        fs::create_dir_all(home.join(TEMPORARY))?;
        for (path, (mode, content)) in &self.files {
            write_file(&home.join(path), *mode, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(hand_over(&home, &self.identity)?)
    }
}

fn copy_entries(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, source, target) = (entry.file_type()?, entry.path(), to.join(entry.file_name()));
        if kind.is_dir() {
            fs::create_dir(&target)?;
            copy_entries(&source, &target)?;
        } else if kind.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
        } else if kind.is_file() {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}

fn write_file(path: &Path, mode: u32, content: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn hand_over(path: &Path, to: &Identity) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| hand_over(&entry?.path(), to))?;
    }
    lchown(path, Some(to.uid), Some(to.gid))
}
