//! Labels, which are all that ties a job to a runner.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize, Serializer};

/// Stands for a label, or a set of them, in a map. It is whole in itself, with no pointer to follow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest(u128);

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0 as u64);
    }
}

/// A value that is compared by a digest of it, since each plan compares labels by the hundred thousand.
/// It still sorts, prints and serializes as itself.
#[derive(Clone, Default)]
struct Digested<T> {
    value: T,
    digest: Digest,
}

impl<T> PartialEq for Digested<T> {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl<T> Eq for Digested<T> {}

impl<T> Hash for Digested<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl<T: Ord> Ord for Digested<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.value.cmp(&other.value) }
    }
}

impl<T: Ord> PartialOrd for Digested<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: fmt::Debug> fmt::Debug for Digested<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: Serialize> Serialize for Digested<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

/// One label. GitHub compares labels without regard to case, so it is kept in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Label(Digested<Arc<str>>);

impl Label {
    pub fn as_str(&self) -> &str {
        &self.0.value
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }
}

impl<T: AsRef<str>> From<T> for Label {
    fn from(text: T) -> Self {
        let text = text.as_ref().to_lowercase();
        let hash = digest(&SHA256, text.as_bytes());
        let digest = u128::from_le_bytes(*hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes"));
        Self(Digested { value: text.into(), digest: Digest(digest) })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// A sorted set of labels that is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Label>")]
pub struct Labels(Digested<Arc<[Label]>>);

impl Labels {
    /// Whether GitHub may give a job that asks for `asked` to a runner with these labels.
    pub fn serve(&self, asked: &Labels) -> bool {
        !asked.is_empty() && asked.iter().all(|label| self.contains(label))
    }

    pub fn digest(&self) -> Digest {
        self.0.digest
    }
}

impl std::ops::Deref for Labels {
    type Target = [Label];

    fn deref(&self) -> &[Label] {
        &self.0.value
    }
}

impl From<Vec<Label>> for Labels {
    fn from(mut labels: Vec<Label>) -> Self {
        labels.sort();
        labels.dedup();
        let digest = labels.iter().fold(0, |sum: u128, label| sum.wrapping_add(label.digest().0));
        Self(Digested { value: labels.into(), digest: Digest(digest) })
    }
}

impl<T: Into<Label>> FromIterator<T> for Labels {
    fn from_iter<I: IntoIterator<Item = T>>(labels: I) -> Self {
        labels.into_iter().map(Into::into).collect::<Vec<Label>>().into()
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().map(Label::as_str).collect::<Vec<_>>().join(", ").fmt(f)
    }
}

/// A label as a pool offers it: exact, or ending in a `*` that stands for the job's own value.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum LabelPattern {
    Exact(Label),
    Prefix(Label),
}

impl LabelPattern {
    /// GitHub refuses to register a longer label.
    const MAX_LABEL: usize = 255;
    /// The longest value that a job may put in place of a `*`.
    pub const MAX_VALUE: usize = 64;

    /// Whether `label` has this pattern's form, whatever stands for the `*`.
    pub fn covers(&self, label: &Label) -> bool {
        match self {
            Self::Exact(exact) => exact == label,
            Self::Prefix(prefix) => label.as_str().starts_with(prefix.as_str()),
        }
    }

    /// Whether a runner may carry `label`. The value is the only text from a workflow that reaches
    /// a jobspec, and backends expand text in ways that no escaping survives: hence the alphabet.
    pub fn accepts(&self, label: &Label) -> bool {
        let Self::Prefix(prefix) = self else { return self.covers(label) };
        label.as_str().strip_prefix(prefix.as_str()).is_some_and(|value| {
            (1..=Self::MAX_VALUE).contains(&value.len())
                && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        })
    }

    pub fn exact(&self) -> Option<&Label> {
        match self {
            Self::Exact(label) => Some(label),
            Self::Prefix(_) => None,
        }
    }
}

impl TryFrom<String> for LabelPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let label = text.trim();
        let (stem, longest) = match label.strip_suffix('*') {
            Some(prefix) => (prefix, prefix.len() + Self::MAX_VALUE),
            None => (label, label.len()),
        };
        let problem = if label == "*" {
            "would take every job, GitHub-hosted ones too; give it a prefix, as in \"run=*\""
        } else if stem.is_empty() {
            "is empty"
        } else if stem.contains('*') {
            "may have a `*` only at its end"
        } else if stem.contains(',') {
            "has a comma; write each label as a string of its own"
        } else if stem.contains(char::is_control) {
            "has a control character"
        } else if longest > Self::MAX_LABEL {
            "can pass GitHub's limit of 255 characters"
        } else if stem == label {
            return Ok(Self::Exact(stem.into()));
        } else {
            return Ok(Self::Prefix(stem.into()));
        };
        Err(format!("the label {text:?} {problem}"))
    }
}

impl fmt::Display for LabelPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(label) => label.fmt(f),
            Self::Prefix(prefix) => write!(f, "{prefix}*"),
        }
    }
}
