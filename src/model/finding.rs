//! What `doctor` and `lint` report.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    /// It could not be checked, or matters only in some cases.
    Note,
    Warning,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// What was looked at.
    pub subject: String,
    pub detail: Option<String>,
    pub fix: Option<String>,
    /// Where it applies.
    pub places: Vec<String>,
}

impl Finding {
    pub fn passed(subject: impl Display) -> Self {
        let subject = subject.to_string();
        Self { verdict: Verdict::Passed, subject, detail: None, fix: None, places: Vec::new() }
    }

    pub fn note(subject: impl Display, detail: impl Display) -> Self {
        Self { verdict: Verdict::Note, detail: Some(detail.to_string()), ..Self::passed(subject) }
    }

    pub fn warning(subject: impl Display, detail: impl Display, fix: impl Display) -> Self {
        Self { verdict: Verdict::Warning, fix: Some(fix.to_string()), ..Self::note(subject, detail) }
    }

    /// `fix` gives way to one that the error has of its own.
    pub fn failed(subject: impl Display, error: impl Into<anyhow::Error>, fix: impl Display) -> Self {
        let (text, fix) = (format!("{:#}", error.into()), fix.to_string());
        let (detail, fix) = text.split_once("\n  fix: ").unwrap_or((&text, &fix));
        Self { verdict: Verdict::Failed, ..Self::warning(subject, detail, fix) }
    }

    pub fn of<T>(
        subject: impl Display,
        outcome: Result<T, impl Into<anyhow::Error>>,
        fix: impl Display,
    ) -> Self {
        match outcome {
            Ok(_) => Self::passed(subject),
            Err(error) => Self::failed(subject, error, fix),
        }
    }

    pub fn at(self, place: impl Display) -> Self {
        Self { places: vec![place.to_string()], ..self }
    }

    /// Makes one of those that differ only in their places, and keeps the order.
    pub fn merge(findings: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let (mut merged, mut positions) = (Vec::<Self>::new(), std::collections::BTreeMap::new());
        let mut listed = std::collections::BTreeSet::new();
        for mut finding in findings {
            let places = std::mem::take(&mut finding.places);
            let position = *positions.entry(finding.clone()).or_insert_with(|| {
                merged.push(finding);
                merged.len() - 1
            });
            merged[position]
                .places
                .extend(places.into_iter().filter(|place| listed.insert((position, place.clone()))));
        }
        merged
    }
}
