//! Feeds the history that reports are made from.

use tokio::time::Instant;

use super::{Daemon, News};
use crate::{plan::Outcome, report::History};

impl Daemon {
    /// The snapshot has not taken in the news yet.
    pub(super) fn remember(&mut self, news: &News, now: Instant) {
        let Self { history, snapshot, .. } = self;
        match news {
            News::GitHub(report) => history.hear_github(report, snapshot, now),
            News::Backend(_, report) => history.hear_backend(report, snapshot, now),
            News::Usage(readings) => history.hear_usage(readings, snapshot, now),
            News::Outcome(runner, Outcome::Launched(launched)) => {
                history.hear_launch(runner, launched, snapshot, now)
            }
            _ => {}
        }
    }

    pub(super) fn sample(&mut self, now: Instant) {
        if let Some(pools) = History::due_sample(&self.view()) {
            self.history.add_sample(pools, now);
        }
    }
}
