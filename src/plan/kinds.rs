//! Thousands of claims come in a few kinds, so each kind is fitted and matched once.

use std::ops::Deref;

use foldhash::HashMap;

use super::Reason;
use crate::model::{Digest, Fit, Label, Labels, ShapeName};

pub struct Kind<'a> {
    /// A job's labels. Any other claim is only for the very runner of its `fit`.
    pub asks: Option<&'a Labels>,
    pub is_public: bool,
    /// The runner that we would launch for it.
    pub fit: Result<Fit, Reason>,
    /// The shapes that it can fall back to, in order.
    pub fallbacks: Vec<ShapeName>,
}

impl Kind<'_> {
    pub fn jobless(fit: Fit) -> Self {
        Self { asks: None, is_public: false, fit: Ok(fit), fallbacks: Vec::new() }
    }
}

#[derive(Default)]
pub struct Kinds<'a> {
    all: Vec<Kind<'a>>,
    /// Each kind, under one label that its runners must have.
    filed: HashMap<Digest, Vec<usize>>,
}

impl<'a> Kinds<'a> {
    /// Returns its index.
    pub fn add(&mut self, kind: Kind<'a>) -> usize {
        let needs = kind.asks.or(kind.fit.as_ref().ok().map(|fit| &fit.labels));
        let labels = needs.into_iter().flat_map(|labels| labels.iter()).map(Label::digest);
        // With few under each label, no run's runners are compared with every other run's jobs.
        if let Some(label) = labels.min_by_key(|label| self.filed.get(label).map_or(0, Vec::len)) {
            self.filed.entry(label).or_default().push(self.all.len());
        }
        self.all.push(kind);
        self.all.len() - 1
    }

    /// The kinds that a runner with these labels is of use to.
    pub fn served_by(&self, labels: &Labels) -> impl Iterator<Item = usize> {
        let near = labels.iter().filter_map(|label| self.filed.get(&label.digest())).flatten();
        near.copied().filter(move |at| match &self.all[*at] {
            Kind { asks: Some(asks), .. } => labels.serve(asks),
            Kind { fit, .. } => fit.as_ref().is_ok_and(|fit| fit.labels == *labels),
        })
    }

    /// The kinds of queued job that GitHub could give to a runner with these labels.
    pub fn jobs_served_by(&self, labels: &Labels) -> impl Iterator<Item = usize> {
        self.served_by(labels).filter(|at| self.all[*at].asks.is_some())
    }
}

impl<'a> Deref for Kinds<'a> {
    type Target = [Kind<'a>];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}
