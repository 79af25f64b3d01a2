//! How many idle runners a pool keeps ready.

use jiff::{
    Timestamp,
    civil::{Time, Weekday},
    tz::TimeZone,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Warm {
    /// Outside the schedule's periods.
    pub usual: Level,
    /// The first period that applies wins.
    pub schedule: Vec<Period>,
}

/// The larger of a count and a share of the busy runners.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub count: usize,
    pub percent: usize,
}

/// Hours of the week. One whose `until` is not after its `from` ends on the next day.
#[derive(Clone, Debug, PartialEq)]
pub struct Period {
    /// On which it begins.
    pub days: Vec<Weekday>,
    pub from: Time,
    pub until: Time,
    pub zone: TimeZone,
    pub level: Level,
}

impl Warm {
    pub fn is_off(&self) -> bool {
        *self == Self::default()
    }

    pub fn wanted(&self, busy: usize, clock: Timestamp) -> usize {
        let period = self.schedule.iter().find(|period| period.contains(clock));
        let Level { count, percent } = period.map_or(self.usual, |period| period.level);
        count.max(busy.saturating_mul(percent).div_ceil(100))
    }
}

impl Period {
    fn contains(&self, clock: Timestamp) -> bool {
        let local = self.zone.to_datetime(clock);
        let (day, time) = (local.weekday(), local.time());
        let began_today = self.days.contains(&day) && self.from <= time;
        if self.from < self.until {
            began_today && time < self.until
        } else {
            began_today || (self.days.contains(&day.previous()) && time < self.until)
        }
    }
}
