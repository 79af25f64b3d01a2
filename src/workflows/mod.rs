//! Reads a checkout's workflows, and tells which labels their jobs can ask for.

mod advice;
mod demand;
mod docker;
mod draft;
mod expression;
mod file;
mod lint;
mod matrix;
mod overlap;
mod syntax;
mod walk;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

pub use advice::mend_labels;
use anyhow::{Context as _, Result, ensure};
use demand::{Asked, Demand};
pub use draft::draft_pools;
use file::Workflow;
pub use lint::lint;

use crate::model::Finding;

pub const DIRECTORY: &str = ".github/workflows";
const MAX_FILES: usize = 1000;

/// What some workflows ask for.
#[derive(Default)]
pub struct Survey {
    demands: BTreeSet<Demand>,
    /// What could not be read.
    pub findings: Vec<Finding>,
}

/// The workflows at `path`, which is one of them, a directory of them, or a checkout.
pub fn find(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.into()]);
    }
    let nested = path.join(DIRECTORY);
    let directory = if nested.is_dir() { nested.strip_prefix(".").unwrap_or(&nested) } else { path };
    let entries = directory.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", directory.display()))?;
    paths.retain(|path| path.is_file() && path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
    paths.sort();
    Ok(paths)
}

impl Survey {
    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        ensure!(paths.len() <= MAX_FILES, "there are more than the limit of {MAX_FILES} workflows");
        let (mut unread, mut workflows) = (Vec::new(), BTreeMap::new());
        for path in paths {
            match Workflow::read(path) {
                Ok(Some(workflow)) => drop(workflows.insert(path.clone(), workflow)),
                Ok(None) => unread.push(Finding::note(path.display(), "it is empty, or all comments")),
                Err(error) => unread.push(Finding::failed(path.display(), error, "mend the file")),
            }
        }
        let Self { demands, findings } = walk::all(&workflows)?;
        Ok(Self { demands, findings: Finding::merge(unread.into_iter().chain(findings)) })
    }
}

#[cfg(test)]
mod tests;
