//! `[standby]`.

use serde::Deserialize;

use super::{Error, table::Table};
use crate::model::BackendKind;

/// Where copies of a dispatcher keep the lock by which they elect a leader.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standby {
    Nomad,
    Kubernetes,
}

impl Standby {
    pub(super) fn read(mut table: Table, backends: &[BackendKind]) -> Result<Self, Error> {
        let lock = table.value("lock")?;
        table.finish()?;
        let has = |kind| backends.contains(&kind);
        match (lock, has(BackendKind::Nomad), has(BackendKind::Kubernetes)) {
            (Some(Self::Kubernetes), _, false) => Err(table
                .error("lock", "the file has no [kubernetes] table")
                .with_fix("add one, which may be empty")),
            (Some(lock), ..) => Ok(lock),
            (None, true, false) => Ok(Self::Nomad),
            (None, false, true) => Ok(Self::Kubernetes),
            (None, ..) => Err(table
                .error("lock", "[standby] must say where its lock is")
                .with_fix(r#"add lock = "nomad" or lock = "kubernetes""#)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Environment};

    fn lock(tables: &str) -> Result<Option<Standby>, String> {
        let text = format!(
            "github.url = 'https://github.com/o/r'\npools.a = {{ labels = ['a'], backend = 'docker' }}\n\
             docker = {{}}\n{tables}"
        );
        let config = Config::parse(&text, "ci.toml".as_ref(), Environment::default());
        config.map(|config| config.standby).map_err(|error| error.to_string())
    }

    #[test]
    fn the_lock_is_inferred_only_where_there_is_one_place_for_it() {
        assert_eq!(lock("[nomad]"), Ok(None));
        assert_eq!(lock("[nomad]\n[standby]"), Ok(Some(Standby::Nomad)));
        assert_eq!(lock("[kubernetes]\n[standby]"), Ok(Some(Standby::Kubernetes)));
        assert_eq!(lock("[nomad]\n[kubernetes]\n[standby]\nlock = 'nomad'"), Ok(Some(Standby::Nomad)));
        for (tables, words) in [
            ("[standby]", "where its lock is"),
            ("[nomad]\n[kubernetes]\n[standby]", "where its lock is"),
            ("[standby]\nlock = 'kubernetes'", "no [kubernetes] table"),
            ("[standby]\nlock = 'consul'", "consul"),
        ] {
            assert!(lock(tables).unwrap_err().contains(words), "{tables}");
        }
    }
}
