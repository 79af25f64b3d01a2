//! Asks the backends what busy runners are using, a few at a time.

use std::{ops::Bound, time::Duration};

use futures::future::join_all;
use tokio::time::Instant;

use super::{Daemon, News};
use crate::model::{Phase, RunnerId};

/// From the end of one round to the next, and how many runners a round takes.
const PAUSE: Duration = Duration::from_secs(2);
const RUNNERS_A_ROUND: usize = 8;

#[derive(Default)]
pub struct Rounds {
    is_under_way: bool,
    due: Option<Instant>,
    /// Where the last round left off.
    last: Option<RunnerId>,
}

impl Rounds {
    pub fn end_round(&mut self, now: Instant) {
        (self.is_under_way, self.due) = (false, Some(now + PAUSE));
    }
}

impl Daemon {
    pub(super) fn read_usage(&mut self, now: Instant) {
        if self.usage.is_under_way || self.usage.due > Some(now) {
            return;
        }
        let from = self.usage.last.take().map_or(Bound::Unbounded, Bound::Excluded);
        let running = self.snapshot.runners.range((from, Bound::Unbounded));
        let busy =
            running.filter(|(_, runner)| runner.job().is_some() && runner.phase() == Some(&Phase::Running));
        let backend = |kind| self.calls.services.backends.get(&kind);
        let round: Vec<_> = busy
            .filter_map(|(id, runner)| Some((id.clone(), backend(runner.backend?)?.clone())))
            .take(RUNNERS_A_ROUND)
            .collect();
        if round.is_empty() {
            return self.usage.end_round(now);
        }
        self.usage.last = round.get(RUNNERS_A_ROUND - 1).map(|(id, _)| id.clone());
        self.usage.is_under_way = true;
        let news = self.news.0.clone();
        let readings = join_all(round.into_iter().map(|(runner, backend)| async move {
            let usage = backend.usage(&runner).await;
            // Most often the runner has just ended.
            let usage =
                usage.inspect_err(|error| tracing::debug!(%runner, "no figures of its use: {error:#}"));
            Some((runner, usage.ok()?))
        }));
        self.background.spawn(async move {
            drop(news.send(News::Usage(readings.await.into_iter().flatten().collect())))
        });
    }
}
