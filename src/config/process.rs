//! `[process]`.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Error, table::Table};
use crate::model::Account;

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    /// The account that runners run as.
    pub user: Account,
    /// Holds a directory for each runner. The default depends on who runs the daemon.
    pub directory: Option<PathBuf>,
    /// Copied into each runner's directory.
    pub runner_dir: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Keys {
    user: Option<Account>,
    directory: Option<PathBuf>,
    runner_dir: Option<PathBuf>,
}

impl Process {
    pub(super) fn read(mut table: Table) -> Result<Self, Error> {
        let Keys { user, directory, runner_dir } = table.fields()?;
        table.finish()?;
        let user = user.ok_or_else(|| {
            let error = table.error("user", "[process] must name the account that runners run as");
            error.with_fix(r#"add user = "NAME"; a job can do whatever that account can"#)
        })?;
        let resolve = |path: PathBuf| table.source.directory().join(path);
        Ok(Self { user, directory: directory.map(resolve), runner_dir: runner_dir.map(resolve) })
    }
}
