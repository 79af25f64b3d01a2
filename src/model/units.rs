//! Quantities, as people write them.

use std::{fmt, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de};

/// Splits `"8 GiB"` into a positive number and a lower-case unit.
fn split_quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number: f64 = number.trim().parse().ok()?;
    (number > 0.0).then(|| (number, unit.to_lowercase()))
}

/// An amount of memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Memory(pub u64);

impl Memory {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    /// Rounded up, so that a workload never gets less than it asked for.
    pub fn in_mebibytes(self) -> u64 {
        self.0.div_ceil(1 << 20)
    }

    fn parse(text: &str) -> Option<Self> {
        let (number, unit) = split_quantity(text)?;
        let bytes: u64 = match unit.as_str() {
            "mb" => 10u64.pow(6),
            "gb" => 10u64.pow(9),
            "tb" => 10u64.pow(12),
            "mib" | "mi" => 1 << 20,
            "gib" | "gi" => 1 << 30,
            "tib" | "ti" => 1 << 40,
            _ => return None,
        };
        let total = (number * bytes as f64).ceil();
        (total < 2f64.powi(60)).then_some(Self(total as u64))
    }
}

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expecting = "a size in MiB, GiB, TiB, MB, GB or TB, such as \"8 GiB\"";
        deserializer.deserialize_any(Quantity { expecting, parse: Self::parse })
    }
}

/// An amount of processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cpu {
    Millicores(u32),
    /// Nomad's own unit.
    Megahertz(u32),
}

impl Cpu {
    /// The amount in thousandths of a core, unless it was given in Nomad's unit.
    pub fn millicores(self) -> Option<u32> {
        match self {
            Self::Millicores(millicores) => Some(millicores),
            Self::Megahertz(_) => None,
        }
    }

    pub fn in_millicores(self, mhz_per_core: u32) -> u64 {
        match self {
            Self::Millicores(millicores) => millicores.into(),
            Self::Megahertz(megahertz) => (u64::from(megahertz) * 1000).div_ceil(mhz_per_core.into()),
        }
    }

    pub fn megahertz(self, per_core: u32) -> u64 {
        match self {
            Self::Millicores(millicores) => (u64::from(millicores) * u64::from(per_core)).div_ceil(1000),
            Self::Megahertz(megahertz) => megahertz.into(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (number, unit) = split_quantity(text)?;
        let (unit, amount): (fn(u32) -> Self, f64) = match unit.as_str() {
            "" => (Self::Millicores, number * 1000.0),
            "mhz" => (Self::Megahertz, number),
            "ghz" => (Self::Megahertz, number * 1000.0),
            _ => return None,
        };
        (1.0..1e8).contains(&amount).then(|| unit(amount.round() as u32))
    }
}

impl<'de> Deserialize<'de> for Cpu {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expecting = "a number of cores, such as 4 or 0.5, or on Nomad a speed such as \"12000 MHz\"";
        deserializer.deserialize_any(Quantity { expecting, parse: Self::parse })
    }
}

/// Reads a length of time, for `#[serde(deserialize_with)]`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    fn parse(text: &str) -> Option<Duration> {
        // The bound keeps every deadline within what an `Instant` can hold.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let text = text.trim().to_lowercase();
        let with_days =
            || text.parse::<jiff::Span>().ok()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
        let signed: jiff::SignedDuration = text.parse().ok().or_else(with_days)?;
        signed.try_into().ok().filter(|duration| *duration <= YEAR)
    }
    let expecting = "a length of time up to a year, such as \"30s\", \"10m\" or \"1h 30m\"";
    deserializer.deserialize_any(Quantity { expecting, parse })
}

/// Hands strings and bare numbers to one parser, so that both get the same advice when wrong.
struct Quantity<T> {
    expecting: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> de::Visitor<'_> for Quantity<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expecting)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).ok_or_else(|| E::custom(format!("`{text}` is not {}", self.expecting)))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_and_decimal_sizes_differ_and_a_bare_letter_is_ambiguous() {
        for text in ["8 GiB", "8GiB", " 8 gib ", "8Gi", "8192 MiB"] {
            assert_eq!(Memory::parse(text), Some(Memory(8 << 30)), "{text}");
        }
        assert_eq!(Memory::parse("1.5 GB"), Some(Memory(1_500_000_000)));
        for text in ["8", "8G", "0 GiB", "-1 GiB", "1,5 GiB", "GiB", "99999999 TiB"] {
            assert_eq!(Memory::parse(text), None, "{text}");
        }
    }

    #[test]
    fn cores_become_megahertz() {
        assert_eq!(Cpu::parse("0.25").unwrap().megahertz(2000), 500);
        assert_eq!(Cpu::parse("12000 MHz").unwrap().megahertz(2000), 12_000);
        for text in ["0", "0.0001", "NaN", "inf", "4 cpus"] {
            assert_eq!(Cpu::parse(text), None, "{text}");
        }
    }
}
