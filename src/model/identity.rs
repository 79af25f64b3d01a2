//! Whose a runner is, and what its workload remembers for us.

use std::{collections::BTreeMap, fmt, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Serialize, Serializer};

use super::{Labels, RegistrationId, Resource, ShapeName, Size};

/// Ten hexadecimal digits that stand for `text`. Stored names hold it, so it can never change.
pub fn short_hash(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..5])
}

/// One deployment of the dispatcher. It touches only what bears its prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    prefix: Arc<str>,
}

impl Owner {
    const RANDOM_LENGTH: usize = 10;

    pub fn new(name: &str, url: &str, namespace: &str) -> Self {
        let hash = short_hash(&format!("{name}\n{}\n{namespace}", url.to_lowercase()));
        Self { prefix: format!("gh-{hash}-").into() }
    }

    /// What every id of this owner begins with: `gh-<hash>-`.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The hash alone, for backends that select by label.
    pub fn hash(&self) -> &str {
        self.prefix.trim_start_matches("gh-").trim_end_matches('-')
    }

    pub fn new_runner(&self) -> RunnerId {
        let random: String = (0..Self::RANDOM_LENGTH).map(|_| fastrand::digit(36)).collect();
        self.runner(&random)
    }

    /// The id that `render` and `check` show in place of a real one.
    pub fn sample_runner(&self) -> RunnerId {
        self.runner(&"x".repeat(Self::RANDOM_LENGTH))
    }

    fn runner(&self, random: &str) -> RunnerId {
        self.claim(&format!("{}{random}", self.prefix)).expect("the name has our form")
    }

    /// The runner of this name, if the name has exactly our form. Names from outside become ids
    /// in no other way, so no code path can act on what belongs to another.
    pub fn claim(&self, name: &str) -> Option<RunnerId> {
        let random = name.strip_prefix(self.prefix())?;
        let is_ours = random.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        name.as_bytes().try_into().ok().filter(|_| is_ours).map(RunnerId)
    }
}

/// A runner's name, at GitHub and on the backend alike. It is held in place, as a plan that followed a
/// pointer to each would wait for memory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunnerId([u8; "gh-0123456789-".len() + Owner::RANDOM_LENGTH]);

impl RunnerId {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("an id is ASCII")
    }
}

impl fmt::Display for RunnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for RunnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for RunnerId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// What a runner was launched as.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub shape: ShapeName,
    /// The shape's [`revision`](super::Shape::revision) at launch.
    pub revision: Arc<str>,
    pub labels: Labels,
    pub size: Size,
}

/// What a workload carries so that a restart can rebuild all state. There is no other store.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    /// The dispatcher's `name`, for people who look at the backend.
    pub dispatcher: Arc<str>,
    pub profile: Profile,
    pub registration: RegistrationId,
}

impl Metadata {
    /// Valid in Nomad meta, Kubernetes annotations and Docker labels alike.
    pub const KEY_PREFIX: &str = "gha_dispatcher_";
    /// Later formats may add keys. They keep these, so that two releases can overlap in an upgrade.
    const FORMAT: u32 = 1;

    pub fn to_map(&self) -> BTreeMap<String, String> {
        let Profile { shape, revision, labels, size } = &self.profile;
        let list = |labels: &Labels| serde_json::json!(labels).to_string();
        Self::entries([
            ("name", self.dispatcher.to_string()),
            ("pool", shape.pool.to_string()),
            ("picks", list(&shape.picks)),
            ("revision", revision.to_string()),
            ("labels", list(labels)),
            ("millicores", size[Resource::Cpu].to_string()),
            ("memory", size[Resource::Memory].to_string()),
            ("gpus", size[Resource::Gpus].to_string()),
            ("runner_id", self.registration.to_string()),
        ])
    }

    /// `entries` under their full keys, and the format.
    pub fn entries<const N: usize>(entries: [(&str, String); N]) -> BTreeMap<String, String> {
        let all = entries.into_iter().chain([("format", Self::FORMAT.to_string())]);
        all.map(|(key, value)| (format!("{}{key}", Self::KEY_PREFIX), value)).collect()
    }

    /// Reads what [`to_map`](Self::to_map) wrote, given a look-up by key.
    pub fn read<'a>(look_up: impl Fn(&str) -> Option<&'a String>) -> Option<Self> {
        let get = |key: &str| look_up(&format!("{}{key}", Self::KEY_PREFIX)).map(String::as_str);
        let list = |key: &str| serde_json::from_str(get(key)?).ok();
        let number = |key: &str| get(key)?.parse::<u64>().ok();
        Some(Self {
            dispatcher: get("name")?.into(),
            profile: Profile {
                shape: ShapeName { pool: get("pool")?.into(), picks: list("picks")? },
                revision: get("revision")?.into(),
                labels: list("labels")?,
                size: Size([1, number("millicores")?, number("memory")?, number("gpus")?]),
            },
            registration: RegistrationId(number("runner_id")?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(namespace: &str) -> Owner {
        Owner::new("ci", "https://github.com/FDio/csit", namespace)
    }

    #[test]
    fn the_prefix_of_a_deployment_never_changes() {
        assert_eq!(owner("prod").prefix(), "gh-172015ec58-");
    }

    #[test]
    fn only_the_exact_form_is_ours() {
        let id = owner("prod").new_runner();
        assert_eq!(owner("prod").claim(id.as_str()), Some(id.clone()));
        assert_eq!(owner("sandbox").claim(id.as_str()), None);
        for name in [format!("{id}-copy"), format!("{id}0"), format!("x{id}"), id.as_str().to_uppercase()] {
            assert_eq!(owner("prod").claim(&name), None, "{name}");
        }
    }

    #[test]
    fn format_1_is_written_and_read_whole() {
        let stored: BTreeMap<String, String> = serde_json::from_value(serde_json::json!({
            "gha_dispatcher_format": "1",
            "gha_dispatcher_name": "prod-csit",
            "gha_dispatcher_pool": "builder",
            "gha_dispatcher_picks": r#"["arch=arm"]"#,
            "gha_dispatcher_revision": "0123456789",
            "gha_dispatcher_labels": r#"["arch=arm","nomad"]"#,
            "gha_dispatcher_millicores": "1500",
            "gha_dispatcher_memory": "2147483648",
            "gha_dispatcher_gpus": "0",
            "gha_dispatcher_runner_id": "5000000000",
        }))
        .unwrap();
        let metadata = Metadata::read(|key| stored.get(key)).unwrap();
        assert_eq!(metadata.profile.shape.to_string(), "builder (arch=arm)");
        assert_eq!(metadata.registration, RegistrationId(5_000_000_000));
        assert_eq!(metadata.to_map(), stored);
    }
}
