//! What an operator should look at, beyond any one job.

use std::time::Duration;

use super::{Explanation, Outlook, View, advice::explain, census::Wait, span};
use crate::{github::BadSignatures, plan::Reason};

/// Longer than any source leaves between two readings.
const UNREAD_AFTER: Duration = Duration::from_secs(300);
/// A shape that no job has tried for this long is no longer news.
const BACK_OFF_NEWS: Duration = Duration::from_secs(600);
const MAX_PROBLEMS: usize = 10;
/// Fewer jobs in a row than this may just have lost their deliveries.
const SILENT_AFTER_JOBS: usize = 3;

impl View<'_> {
    /// `waits` has those that are stuck first.
    pub(super) fn problems(&self, waits: &[Wait]) -> Vec<Explanation> {
        let View { config, snapshot, .. } = self;
        let away = snapshot.backends.iter().filter_map(|(&backend, state)| {
            Some(Reason::BackendAway { backend, trouble: Some(state.clone().err()?) })
        });
        let refused =
            snapshot.allowance.refused_until.map(|until| Reason::RateLimit { refused_until: Some(until) });
        let failing = config.pools.shapes().filter_map(|shape| {
            let streak = snapshot.streaks.get(&shape.name)?;
            let delay = streak.backoff.filter(|backoff| self.now < backoff.since + BACK_OFF_NEWS)?.delay;
            Some(Reason::BackOff { shape: shape.name.clone(), delay, failure: streak.last_cause.clone() })
        });
        let stuck =
            waits.iter().take_while(|wait| wait.outlook == Outlook::Stuck).map(|wait| wait.reason.clone());

        let mut distinct = Vec::new();
        for reason in away.chain(refused).chain(failing).chain(stuck) {
            if distinct.len() < MAX_PROBLEMS && !distinct.contains(&reason) {
                distinct.push(reason);
            }
        }
        self.stale_config().into_iter().chain(self.unread()).chain(distinct.iter().map(explain)).collect()
    }

    pub(super) fn notes(&self) -> Vec<Explanation> {
        self.refused_deliveries().into_iter().chain(self.missing_deliveries()).collect()
    }

    /// Only a note, since the jobs still run.
    fn missing_deliveries(&self) -> Option<Explanation> {
        let count = self.unannounced_jobs;
        (count >= SILENT_AFTER_JOBS).then(|| Explanation {
            code: "deliveries_missing".into(),
            outlook: Outlook::Elsewhere,
            text: format!("the webhook announced none of the last {count} jobs, which waited for polling to find them"),
            advice: "see the webhook's recent deliveries at GitHub; check its URL, any firewall, and that it sends \
                     \"Workflow jobs\"".into(),
        })
    }

    /// Only a note, or anyone who can reach the port could make `status` fail.
    fn refused_deliveries(&self) -> Option<Explanation> {
        let BadSignatures { count, last } = self.bad_signatures?;
        let secret = &self.config.github.webhook.as_ref()?.secret;
        let ago = span(self.time_of(last), self.clock);
        Some(Explanation {
            code: "deliveries_refused".into(),
            outlook: Outlook::Elsewhere,
            text: match count {
                1 => format!("the webhook refused a delivery for its signature, {ago} ago"),
                _ => format!(
                    "the webhook refused {count} deliveries in a row for their signature, the last {ago} ago"
                ),
            },
            advice: format!(
                "anyone can post to it; if GitHub's recent deliveries show 401, give GitHub the secret in {secret}"
            ),
        })
    }

    fn stale_config(&self) -> Option<Explanation> {
        let (at, cause) = self.refused_reload.as_ref()?;
        let (cause, fix) = cause.split_once("\n  fix: ").unwrap_or((cause, "mend that"));
        Some(Explanation {
            code: "reload_refused".into(),
            outlook: Outlook::Stuck,
            text: format!(
                "the reload at {:.0} was refused, and the old config stays: {cause}",
                self.time_of(*at)
            ),
            advice: match fix.ends_with('?') {
                true => format!("{fix} Mend that, then reload again"),
                false => format!("{fix}; then reload again"),
            },
        })
    }

    pub(super) fn unread(&self) -> Option<Explanation> {
        let read = self.snapshot.jobs_read.unwrap_or(self.snapshot.started);
        (self.now > read + UNREAD_AFTER).then(|| Explanation {
            code: "github_unread".into(),
            outlook: Outlook::Stuck,
            text: format!("GitHub's jobs have not been read for {}", span(self.time_of(read), self.clock)),
            advice: "the daemon's log has GitHub's error".into(),
        })
    }
}
