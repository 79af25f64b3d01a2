//! Joins the forecast to the loop.

use tokio::time::Instant;

use super::Daemon;
use crate::{
    model::{Fit, RunnerId, Wants},
    plan::Cause,
};

impl Daemon {
    /// Puts the expected demand in the snapshot. There is a forecast only while a pool has `ahead`.
    pub(super) fn note_expected(&mut self, now: Instant) {
        let pools = &self.calls.setup.config.pools;
        let is_wanted = pools.iter().any(|pool| pool.ahead);
        self.forecast = is_wanted.then(|| self.forecast.take().unwrap_or_default());
        self.snapshot.expected = self.forecast.as_mut().map(|it| it.expect(pools, now)).unwrap_or_default();
    }

    pub(super) fn ask_for_forecast(&self, wants: &mut Wants) {
        let Some(forecast) = &self.forecast else { return };
        (wants.courses, wants.research) = (true, forecast.research());
        wants.expected = self.snapshot.expected.iter().map(|expected| expected.run).collect();
    }

    pub(super) fn note_launch(&mut self, runner: &RunnerId, cause: Cause, fit: &Fit, now: Instant) {
        let Some(forecast) = &mut self.forecast else { return };
        forecast.hear_launch(runner.clone(), fit, now);
        if let Cause::Ahead(run) = cause {
            self.snapshot.ahead.insert(runner.clone(), run);
            self.history.bets.place(runner.clone(), fit, now);
        }
    }
}
