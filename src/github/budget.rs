//! Our share of GitHub's rate limits.
//!
//! GitHub allows 900 points a minute, of which a read costs 1 and a write 5, and an hourly quota
//! that a 304 does not draw on. The token's other users draw on both too.

use std::time::Duration;

use tokio::time::Instant;

use super::limits::{Silence, Window};
use crate::model::{self, Allowance};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A burst of 50, and then one read in 245 ms: under 300 in any minute, a third of the points.
const READ_BURST: u32 = 50;
const READ_SPACING: Duration = Duration::from_millis(245);
/// Reads may take half the hourly quota: this much of that half at once, and the rest as the hour passes.
const QUOTA_UP_FRONT: f64 = 0.2;
/// The same, with the reads of the processes before this one. It is more, as each has had to read all anew.
const QUOTA_UP_FRONT_WITH_RESTARTS: f64 = 0.5;
/// Of our half, what a new process may read at once in spite of that, so that a shared token does not slow its
/// start. It may not once half of the quota is used.
const QUOTA_FOR_A_START: f64 = 0.008;
/// Those are booked, and not yet in GitHub's figures.
const MOST_READS_UNDER_WAY: u32 = 50;
/// For each endpoint. The points would allow 180.
const WRITES_A_MINUTE: usize = 170;

/// How long we stay slower after GitHub has said that we are too fast, and by how much at most.
const CHASTENED_FOR: Duration = Duration::from_secs(600);
const MAX_SLOWDOWN: u32 = 8;

pub struct Budget {
    /// When the reads so far would be over if they had been evenly spaced.
    reads_due: Instant,
    quota: Option<Quota>,
    /// For operators. Our own pace goes by `quota`.
    pub reported: Option<model::Quota>,
    /// From when each was answered, which is on the safe side however long the request took to arrive.
    pub registrations: Window,
    /// From when each was sent.
    removals: Window,
    pub silence: Silence,
    /// By what factor we are slower, and until when.
    slowdown: (u32, Instant),
}

/// The current window of the hourly quota. Enterprise Server may have none.
#[derive(Clone, Copy)]
struct Quota {
    limit: u32,
    resets: Instant,
    /// By our reads, those under way included.
    spent: u32,
    /// By the processes before this one, for all that we know.
    inherited: u32,
}

impl Budget {
    pub fn new(now: Instant) -> Self {
        Self {
            reads_due: now,
            quota: None,
            reported: None,
            registrations: Window::new(MINUTE),
            removals: Window::new(MINUTE),
            silence: Silence::default(),
            slowdown: (1, now),
        }
    }

    /// When a read may be sent and still leave `reserve` reads for more pressing ones.
    pub fn next_read(&self, reserve: u32, now: Instant) -> Instant {
        let burst = self.spacing(now) * (READ_BURST - 1).saturating_sub(reserve);
        let by_minute = now + self.reads_due.saturating_duration_since(now).saturating_sub(burst);
        by_minute.max(self.quota_affords(reserve, now)).max(self.silence.until(now).unwrap_or(now))
    }

    /// As [`next_read`](Self::next_read), by the hourly quota alone.
    pub fn quota_affords(&self, reserve: u32, now: Instant) -> Instant {
        self.quota.as_ref().map_or(now, |quota| quota.affords(reserve, now))
    }

    /// Books a read, and returns when it may be sent.
    pub fn book_read(&mut self, now: Instant) -> Instant {
        let turn = self.next_read(0, now);
        self.reads_due = self.reads_due.max(turn) + self.spacing(now);
        self.quota.iter_mut().for_each(|quota| quota.spent += 1);
        turn
    }

    /// A booked read turned out not to draw on the quota.
    pub fn refund_read(&mut self) {
        self.quota.iter_mut().for_each(|quota| quota.spent = quota.spent.saturating_sub(1));
    }

    pub fn note_quota(&mut self, limit: u32, remaining: u32, resets: Instant, now: Instant) {
        let (unspent, used) =
            (Quota { limit, resets, spent: 0, inherited: 0 }, limit.saturating_sub(remaining));
        self.quota = Some(match self.quota {
            None => unspent.inherit(used, now),
            // The reset time is in whole seconds, so within one window it seems to wobble.
            Some(known) if now < known.resets && resets < known.resets + MINUTE => {
                // Reads that failed, as in an outage, may have cost nothing.
                Quota {
                    limit,
                    resets,
                    spent: known.spent.min(used.saturating_add(MOST_READS_UNDER_WAY)),
                    ..known
                }
            }
            Some(_) => unspent,
        });
    }

    pub fn allowance(&mut self, now: Instant) -> Allowance {
        let room = self.registrations.room(self.writes_a_minute(now), now);
        self.silence.allowance(room, now)
    }

    /// Books a removal if one may be sent now, or else says when to ask again.
    pub fn book_removal(&mut self, now: Instant) -> Result<(), Instant> {
        if let Some(until) = self.silence.until(now) {
            return Err(until);
        }
        if self.removals.room(self.writes_a_minute(now), now) == 0 {
            return Err(self.removals.next_lapse().unwrap_or(now));
        }
        self.removals.note(now);
        Ok(())
    }

    /// GitHub says that we are too fast. Returns the pause that its docs ask for when it names none.
    pub fn slow_down(&mut self, now: Instant) -> Duration {
        // Requests that were in flight together are refused together, and count once.
        if self.silence.until(now).is_none() {
            self.slowdown = ((self.slowdown(now) * 2).min(MAX_SLOWDOWN), now + CHASTENED_FOR);
        }
        Silence::DEFAULT * (self.slowdown(now) / 2).max(1)
    }

    fn slowdown(&self, now: Instant) -> u32 {
        if now < self.slowdown.1 { self.slowdown.0 } else { 1 }
    }

    fn spacing(&self, now: Instant) -> Duration {
        READ_SPACING * self.slowdown(now)
    }

    fn writes_a_minute(&self, now: Instant) -> usize {
        WRITES_A_MINUTE / self.slowdown(now) as usize
    }
}

impl Quota {
    /// GitHub does not say who has `used` the quota. So it counts as ours, or a crash loop would spend it all,
    /// but only as far as we could have spent it, or the token's other users would leave us blind.
    fn inherit(self, used: u32, now: Instant) -> Self {
        let hour_left = self.resets.saturating_duration_since(now).div_duration_f64(HOUR);
        let for_the_start = if used < self.limit / 2 { QUOTA_FOR_A_START } else { 0.0 };
        let most = self.share() * (1.0 - (1.0 - QUOTA_UP_FRONT_WITH_RESTARTS) * hour_left - for_the_start);
        // One was the request that has just told us.
        Self { spent: 1, inherited: used.saturating_sub(1).min(most as u32), ..self }
    }

    fn share(&self) -> f64 {
        f64::from(self.limit / 2).max(1.0)
    }

    /// When our share will have grown to cover one more read, and `reserve` after it.
    fn affords(&self, reserve: u32, now: Instant) -> Instant {
        let reserve = f64::from(reserve).min(self.share() * QUOTA_UP_FRONT / 2.0);
        let wanted = f64::from(self.spent) + 1.0 + reserve;
        let with_restarts =
            self.covers(wanted + f64::from(self.inherited), QUOTA_UP_FRONT_WITH_RESTARTS, now);
        self.covers(wanted, QUOTA_UP_FRONT, now).max(with_restarts)
    }

    fn covers(&self, reads: f64, up_front: f64, now: Instant) -> Instant {
        let hour_needed = ((reads / self.share() - up_front) / (1.0 - up_front)).min(1.0);
        if hour_needed <= 0.0 {
            return now;
        }
        now + self.resets.saturating_duration_since(now).saturating_sub(HOUR.mul_f64(1.0 - hour_needed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each read goes out, for a reader that never has enough.
    fn greedy_reads(budget: &mut Budget, start: Instant, within: Duration) -> Vec<Instant> {
        let turns = std::iter::successors(Some(start), |now| Some(budget.book_read(*now)));
        turns.skip(1).take_while(|turn| *turn < start + within).collect()
    }

    #[test]
    fn reads_take_under_a_third_of_any_minute() {
        let start = Instant::now();
        let reads = greedy_reads(&mut Budget::new(start), start, 5 * MINUTE);
        assert!(reads.windows(301).all(|reads| reads[300] - reads[0] > MINUTE));
        assert!(reads.len() > 5 * 240);
    }

    #[test]
    fn reads_take_half_the_quota_and_last_the_whole_hour() {
        let start = Instant::now();
        let mut budget = Budget::new(start);
        budget.note_quota(5000, 4999, start + HOUR, start);
        let reads = greedy_reads(&mut budget, start, HOUR);
        assert!((2490..=2500).contains(&reads.len()), "{}", reads.len());
        assert!(reads.windows(2).all(|pair| pair[1] - pair[0] < Duration::from_secs(2)));
    }

    #[test]
    fn restarts_pass_our_half_only_by_their_first_reads_and_leave_a_quarter_of_the_quota() {
        for (life, most) in [(4, 3750), (30, 3750), (600, 2600)] {
            let life = Duration::from_secs(life);
            let (start, mut used) = (Instant::now(), 0);
            for born in (0..HOUR.as_secs() / life.as_secs()).map(|lives| start + life * lives as u32) {
                let mut budget = Budget::new(born);
                used += 1;
                budget.note_quota(5000, 5000 - used, start + HOUR, born);
                used += greedy_reads(&mut budget, born, life).len() as u32;
            }
            assert!((2490..=most).contains(&used), "{used} with lives of {life:?}");
        }
    }

    #[test]
    fn what_others_have_used_of_the_quota_slows_reads_but_does_not_stop_them() {
        let start = Instant::now();
        let reads_in_a_minute = |used: u32| {
            let mut budget = Budget::new(start);
            budget.note_quota(5000, 5000 - used, start + HOUR / 2, start);
            greedy_reads(&mut budget, start, MINUTE).len()
        };
        assert_eq!(reads_in_a_minute(1500), reads_in_a_minute(1));
        assert_eq!([2400, 4000].map(reads_in_a_minute), [39, 19]);
    }

    #[test]
    fn reads_that_never_reached_github_are_given_back() {
        let (start, later) = (Instant::now(), Instant::now() + HOUR / 2);
        let mut budget = Budget::new(start);
        budget.note_quota(5000, 4999, start + HOUR, start);
        greedy_reads(&mut budget, start, HOUR / 2);
        budget.note_quota(5000, 4998, start + HOUR, later);
        assert!(greedy_reads(&mut budget, later, MINUTE).len() > 240);
    }

    #[test]
    fn registrations_return_a_minute_after_they_are_spent() {
        let start = Instant::now();
        let mut budget = Budget::new(start);
        assert_eq!(budget.allowance(start).registrations, 170);
        (0..170).for_each(|_| budget.registrations.note(start));
        assert_eq!(budget.allowance(start + MINUTE - Duration::from_secs(1)).registrations, 0);
        assert_eq!(budget.allowance(start + MINUTE).registrations, 170);
    }

    #[test]
    fn a_refusal_means_silence_and_then_a_slower_pace() {
        let start = Instant::now();
        let mut budget = Budget::new(start);
        let pause = budget.slow_down(start);
        budget.silence.keep_for(pause, "", start);
        assert_eq!(budget.slow_down(start), MINUTE);
        assert_eq!((budget.next_read(0, start), budget.allowance(start).registrations), (start + MINUTE, 0));
        assert_eq!(budget.allowance(start + MINUTE).registrations, 85);
        assert_eq!(budget.allowance(start + CHASTENED_FOR).registrations, 170);
    }
}
