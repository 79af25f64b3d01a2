//! Lanes, for sources in which GitHub picks the pool itself.

use std::sync::Arc;

use super::{Label, Labels};

/// A queue of GitHub's whose jobs can run only on the runners that are registered in it.
///
/// Both carry the lane as one more label, which GitHub never sees. So matching by labels keeps two
/// lanes apart even where their pools' own labels overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    /// The pool that launches the lane's runners.
    pub pool: Arc<str>,
    /// Tells the lane from all others, such as the one that its pool had before a change.
    pub key: Arc<str>,
}

impl Lane {
    const MARK: char = '@';

    pub fn label(&self) -> Label {
        format!("{}{}/{}", Self::MARK, self.pool, self.key).into()
    }

    /// Whether `label` stands for this lane, or for another of the same pool.
    pub fn is_akin(&self, label: &Label) -> bool {
        Self::read(label).is_some_and(|other| other.pool.eq_ignore_ascii_case(&self.pool))
    }

    /// The lane that `label` stands for, if any.
    pub fn read(label: &Label) -> Option<Self> {
        let (pool, key) = label.as_str().strip_prefix(Self::MARK)?.split_once('/')?;
        Some(Self { pool: pool.into(), key: key.into() })
    }

    /// The lane that one of `labels` stands for, with its pool in lower case.
    pub fn among(labels: &Labels) -> Option<Self> {
        labels.iter().find_map(Self::read)
    }
}
