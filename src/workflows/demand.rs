//! One set of labels that a job can ask for.

use std::{collections::BTreeSet, fmt};

use super::syntax::{Piece, pieces};
use crate::model::{Label, Labels};

/// What differs from run to run, and so is served by a `*` label.
const PER_RUN: [&str; 4] = ["github.run_id", "github.run_number", "github.run_attempt", "github.sha"];
const OTHER_SYSTEMS: [&str; 2] = ["windows", "macos"];
const HOSTED: [&str; 3] = ["ubuntu-", "windows-", "macos-"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    /// The file, line and job.
    pub place: String,
    pub labels: BTreeSet<Asked>,
    pub group: Option<String>,
    /// The workflow whose runs have this job. Absent if any workflow may call it.
    pub started_by: Option<String>,
    /// Whether it takes an input other than the default, or several conditions that may exclude each other.
    pub is_occasional: bool,
    /// Whether the job has a `container` or `services`.
    pub needs_docker: bool,
}

/// A label in lower case, with what only a run can tell left as `${{ … }}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Asked(pub String);

impl Asked {
    /// What comes before its first expression, if it has one.
    pub fn prefix(&self) -> Option<&str> {
        Some(self.0.split_once("${{")?.0)
    }

    /// The label in some run, unless it has an expression that we could not resolve.
    pub fn sample(&self) -> Option<Label> {
        let parts = pieces(&self.0).into_iter().map(|piece| match piece {
            Piece::Text(text) => Some(text),
            Piece::Expression(source) => PER_RUN.contains(&source).then_some("1"),
        });
        parts.collect::<Option<String>>().map(Label::from)
    }
}

impl fmt::Display for Asked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Demand {
    /// Without those that are unresolved.
    pub fn known_labels(&self) -> Labels {
        self.labels.iter().filter_map(Asked::sample).collect()
    }

    pub fn unresolved(&self) -> impl Iterator<Item = &Asked> {
        self.labels.iter().filter(|label| label.sample().is_none())
    }

    /// Whether it asks for one label, named as GitHub names its own runners.
    pub fn looks_hosted(&self) -> bool {
        self.labels.len() == 1
            && self.labels.iter().all(|label| HOSTED.iter().any(|start| label.0.starts_with(start)))
    }

    /// Whether it asks for a system other than Linux.
    pub fn needs_another_system(&self) -> bool {
        self.labels.iter().any(|label| OTHER_SYSTEMS.iter().any(|system| label.0.contains(system)))
    }

    /// Whether its labels keep it to the runners of its own run.
    pub fn is_tied_to_run(&self) -> bool {
        self.labels.iter().any(|label| label.prefix().is_some())
    }

    /// As a workflow would write them.
    pub fn written(&self) -> String {
        format!("[{}]", self.labels.iter().map(|label| label.0.as_str()).collect::<Vec<_>>().join(", "))
    }
}
