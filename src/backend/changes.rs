//! Turns a series of listings into a watch's reports.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::Reporter;
use crate::model::{BackendReport, Observed, RunnerId};

pub struct Changes<'a> {
    report: Reporter<'a>,
    /// Absent until the first listing.
    known: Option<BTreeMap<RunnerId, Observed>>,
}

impl<'a> Changes<'a> {
    pub fn new(report: Reporter<'a>) -> Self {
        Self { report, known: None }
    }

    /// Reports the first listing whole, and of each later one what differs from the one before.
    pub fn report(&mut self, begun: Instant, all: Vec<Observed>) {
        let now = all.iter().map(|observed| (observed.runner.clone(), observed.clone())).collect();
        let Some(mut before) = self.known.replace(now) else {
            return (self.report)(BackendReport::Listing { begun, all });
        };
        for observed in all {
            if before.remove(&observed.runner).as_ref() != Some(&observed) {
                (self.report)(BackendReport::Changed(observed));
            }
        }
        before.into_keys().for_each(|runner| (self.report)(BackendReport::Gone(runner)));
    }
}
