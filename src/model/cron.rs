//! Cron expressions. A backend does the scheduling; this only finds mistakes early.

use std::fmt;

use serde::{Deserialize, Serialize};

const SHORTHANDS: [&str; 6] = ["@hourly", "@daily", "@weekly", "@monthly", "@yearly", "@annually"];

/// A field's name, its least and greatest value, and the words for its values from the least on.
type Field = (&'static str, u32, u32, &'static str);

const FIELDS: [Field; 7] = [
    ("second", 0, 59, ""),
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day", 1, 31, ""),
    ("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    // Kubernetes does not take 7 for Sunday.
    ("weekday", 0, 6, "sun mon tue wed thu fri sat"),
    ("year", 1970, 2099, ""),
];

/// Five fields or a shorthand, which mean the same to Nomad and to Kubernetes. Or Nomad's seven.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Cron(String);

impl Cron {
    /// Whether it is in Nomad's long form, with seconds first and years last.
    pub fn has_seconds(&self) -> bool {
        self.0.split(' ').count() == FIELDS.len()
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Cron {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.to_lowercase();
        let parts: Vec<&str> = text.split_whitespace().collect();
        let fields = match parts[..] {
            [shorthand] if SHORTHANDS.contains(&shorthand) => &[],
            [_, _, _, _, _] => &FIELDS[1..6],
            [_, _, _, _, _, _, _] => &FIELDS[..],
            _ => return Err(r#"write minute, hour, day, month and weekday, as in "0 3 * * *""#.into()),
        };
        for (part, field @ (name, least, greatest, _)) in parts.iter().zip(fields) {
            if let Some(item) = part.split(',').find(|item| values(item, field).is_none()) {
                return Err(format!("{item:?} is no {name}, range or step within {least} to {greatest}"));
            }
        }
        // A weekday would be a further occasion.
        if let [_, _, days, months, "*"] | [_, _, _, days, months, "*", _] = parts[..]
            && !has_date(days, months)
        {
            return Err("no such month has such a day, so this would never fire".into());
        }
        Ok(Self(parts.join(" ")))
    }
}

/// The values that one item of a field's list stands for.
fn values(item: &str, &(_, least, greatest, words): &Field) -> Option<impl Iterator<Item = u32> + use<>> {
    let number = |text: &str| text.parse::<u32>().ok().filter(|_| !text.starts_with('+'));
    let value = |text: &str| {
        let named = words.split_whitespace().zip(least..).find(|(word, _)| *word == text);
        named.map(|(_, value)| value).or(number(text)).filter(|value| (least..=greatest).contains(value))
    };
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let (from, to) = match range.split_once('-') {
        Some((from, to)) => (value(from)?, value(to)?),
        None if range == "*" => (least, greatest),
        None if item.contains('/') => (value(range)?, greatest),
        None => (value(range)?, value(range)?),
    };
    let step = number(step).filter(|step| (1..=greatest).contains(step) && from <= to)?;
    Some((from..=to).step_by(step as usize))
}

/// Whether one of the `months` has one of the `days`.
fn has_date(days: &str, months: &str) -> bool {
    const LENGTHS: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let all =
        |list: &str, field| Vec::from_iter(list.split(',').filter_map(|item| values(item, field)).flatten());
    let longest = all(months, &FIELDS[4]).into_iter().map(|month| LENGTHS[month as usize - 1]).max();
    all(days, &FIELDS[3]).into_iter().min() <= longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_backend_would_refuse_or_misread_is_refused_here() {
        let read = |text: &str| Cron::try_from(text.to_owned());
        for text in
            ["0 3 * * *", "*/15 8-18/2 1,15 JAN-jun mon-fri", "0 0 29,31 2 *", " 0\u{a0}3  * * 0\n", "@daily"]
        {
            assert!(!read(text).unwrap().has_seconds(), "{text}");
        }
        assert!(read("*/2 * * * * * *").unwrap().has_seconds());
        for text in ["", "0 3 * *", "0 0 3 * * *", "@every 1m", "CRON_TZ=UTC 0 3 * *", "0 3 L * *"] {
            assert!(read(text).is_err(), "{text}");
        }
        for (text, field) in [
            ("60 * * * *", "minute"),
            ("*/0 * * * *", "minute"),
            ("0 22-2 * * *", "hour"),
            ("0 0 1, * *", "day"),
            ("0 0 * * 7", "weekday"),
            ("0 3 30 2 *", "never fire"),
            ("0 3 31 apr-jun/2 *", "never fire"),
        ] {
            assert!(read(text).unwrap_err().contains(field), "{text}");
        }
    }
}
