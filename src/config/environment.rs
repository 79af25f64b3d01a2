//! The process's environment: defaults, secrets, and overrides of the file.

use std::{collections::BTreeMap, fmt, sync::Arc};

use config::Source as _;

use super::Error;

/// The double underscore keeps out the `GHA_DISPATCHER_SERVICE_HOST` that Kubernetes injects.
const PREFIX: &str = "GHA_DISPATCHER";
const SEPARATOR: &str = "__";

/// A copy of the environment variables.
#[derive(Clone, Default)]
pub struct Environment(Arc<BTreeMap<String, String>>);

/// A variable such as `GHA_DISPATCHER__POOLS__BIG__MAX`, which stands in for a key of the file.
pub(super) struct Override {
    /// In lower case.
    pub keys: Vec<String>,
    pub value: String,
}

impl Override {
    pub fn variable(&self) -> String {
        format!("{PREFIX}{SEPARATOR}{}", self.keys.join(SEPARATOR).to_uppercase())
    }
}

impl Environment {
    pub fn of_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// The variable's value, even an empty one.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The variable as a setting, for which empty means unset.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.get(name).map(str::trim).filter(|value| !value.is_empty())
    }

    /// Sorted, so that a whole table is set before any key in it.
    pub(super) fn overrides(&self) -> Result<Vec<Override>, Error> {
        let found = config::Environment::with_prefix(PREFIX)
            .separator(SEPARATOR)
            .ignore_empty(true)
            .source(Some(BTreeMap::clone(&self.0).into_iter().collect()))
            .collect()
            .map_err(Error::unplaced)?;
        let sorted: BTreeMap<_, _> = found.into_iter().collect();
        let overrides = sorted.into_iter().map(|(path, value)| Override {
            keys: path.split('.').map(String::from).collect(),
            value: value.to_string(),
        });
        Ok(overrides.collect())
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        Self(Arc::new(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}

/// Names only: the values include our credentials.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}
