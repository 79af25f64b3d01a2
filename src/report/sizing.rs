//! What jobs have used, against what their shapes reserve. It only advises: nothing is resized.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::{SizeAdvice, View};
use crate::{
    model::{BackendKind, ShapeName, Usage},
    plan::Runner,
};

/// Job names are anyone's to choose, so the one that was seen longest ago makes way.
const ROWS_KEPT: usize = 1000;
/// Advised amounts are this much of the peak, in percent, and in whole steps.
const HEADROOM: u64 = 130;
const MEMORY_STEP: u64 = 64 << 20;
const CPU_STEP: u64 = 250;

#[derive(Default)]
pub struct Sizing {
    /// By shape and job name.
    peaks: BTreeMap<(ShapeName, Arc<str>), Peaks>,
    /// Of each backend that was asked, whether it has ever given figures.
    measures: BTreeMap<BackendKind, bool>,
}

struct Peaks {
    /// Of the shape. What was measured under another says little of this one.
    revision: Arc<str>,
    usage: Option<Usage>,
    /// How many of its jobs have ended, and in how many memory ran out.
    runs: usize,
    out_of_memory: usize,
    seen: Instant,
}

impl Sizing {
    /// `job` is the name of the job that the runner has or had, here and below.
    pub fn note_usage(&mut self, runner: &Runner, job: Option<Arc<str>>, usage: Option<Usage>, now: Instant) {
        if let Some(backend) = runner.backend {
            *self.measures.entry(backend).or_default() |= usage.is_some();
        }
        if let Some((job, usage)) = job.zip(usage)
            && let Some(peaks) = self.row(runner, job, now)
        {
            peaks.usage = Some(peaks.usage.unwrap_or_default().max(usage));
        }
    }

    pub(super) fn unmeasured(&self) -> Vec<BackendKind> {
        self.measures.iter().filter(|(_, measures)| !**measures).map(|(backend, _)| *backend).collect()
    }

    pub fn note_end(
        &mut self,
        runner: &Runner,
        job: Option<Arc<str>>,
        ran_out_of_memory: bool,
        now: Instant,
    ) {
        let job = job.or_else(|| ran_out_of_memory.then(|| "(no job)".into()));
        let is_measured = runner.backend.is_some_and(|backend| self.measures.get(&backend) == Some(&true));
        let job = job.filter(|_| is_measured || ran_out_of_memory);
        if let Some(peaks) = job.and_then(|job| self.row(runner, job, now)) {
            peaks.runs += usize::from(peaks.usage.is_some() || ran_out_of_memory);
            peaks.out_of_memory += usize::from(ran_out_of_memory);
        }
    }

    fn row(&mut self, runner: &Runner, job: Arc<str>, now: Instant) -> Option<&mut Peaks> {
        let profile = runner.profile.as_ref()?;
        let key = (profile.shape.clone(), job);
        if self.peaks.len() >= ROWS_KEPT && !self.peaks.contains_key(&key) {
            let oldest = self.peaks.iter().min_by_key(|(_, peaks)| peaks.seen)?.0.clone();
            self.peaks.remove(&oldest);
        }
        let new = || Peaks {
            revision: profile.revision.clone(),
            usage: None,
            runs: 0,
            out_of_memory: 0,
            seen: now,
        };
        let peaks = self.peaks.entry(key).or_insert_with(new);
        if peaks.revision != profile.revision {
            *peaks = new();
        }
        peaks.seen = now;
        Some(peaks)
    }
}

impl View<'_> {
    /// Those that call for a change first, deaths foremost.
    pub(super) fn size_advice(&self) -> Vec<SizeAdvice> {
        let current = self.history.sizing.peaks.iter().filter_map(|((name, job), peaks)| {
            let shape = self.config.pools.shape(name).filter(|shape| shape.revision == peaks.revision)?;
            let runner = &shape.workload.main;
            let millicores = runner.cpu().in_millicores(self.config.nomad.mhz_per_core);
            Some((shape, job, peaks, Usage { millicores, memory: runner.memory().0 }))
        });
        let mut neediest: BTreeMap<&ShapeName, Usage> = BTreeMap::new();
        for (shape, _, peaks, reserved) in current.clone() {
            let most = neediest.entry(&shape.name).or_default();
            *most = most.max(peaks.advised(reserved));
        }
        // A scale set has no choices.
        let has_lanes = self.config.pools.iter().any(|pool| pool.lane.is_some());
        let apart = if has_lanes { "give this job a pool with" } else { "give this job a choice with" };
        let mut rows: Vec<SizeAdvice> = current
            .map(|(shape, job, peaks, reserved)| SizeAdvice {
                shape: shape.name.to_string(),
                job: job.clone(),
                peak: peaks.usage,
                reserved,
                runs: peaks.runs,
                out_of_memory: peaks.out_of_memory,
                change: change(reserved, peaks.advised(reserved), neediest[&shape.name], apart),
            })
            .collect();
        rows.sort_by_key(|row| (row.out_of_memory == 0, row.change.is_none()));
        rows
    }
}

impl Peaks {
    /// `reserved`, but for an amount of which the peak is under half or over nine tenths. Less is advised
    /// only once a job has been seen to its end.
    fn advised(&self, reserved: Usage) -> Usage {
        let fit = |peak: Option<u64>, reserved: u64, step: u64| match peak {
            Some(peak) if peak * 10 > reserved * 9 => (peak * HEADROOM / 100).next_multiple_of(step),
            Some(peak) if peak * 2 < reserved && self.runs > 0 => {
                (peak * HEADROOM / 100).max(1).next_multiple_of(step).min(reserved)
            }
            _ => reserved,
        };
        let memory = match self.out_of_memory {
            0 => fit(self.usage.map(|peak| peak.memory), reserved.memory, MEMORY_STEP),
            // The peak was cut off by the limit, and so says nothing of the need.
            _ => reserved.memory * 2,
        };
        Usage {
            millicores: fit(self.usage.map(|peak| peak.millicores), reserved.millicores, CPU_STEP),
            memory,
        }
    }
}

/// `neediest` is the most that any job of the shape is advised: the shape itself can go no lower, so a job
/// that needs less is set `apart`.
fn change(reserved: Usage, advised: Usage, neediest: Usage, apart: &str) -> Option<String> {
    let cpu = format!("cpu = {}", advised.millicores as f64 / 1000.0);
    let memory = format!("memory = \"{} MiB\"", advised.memory.div_ceil(1 << 20));
    let (mut for_shape, mut for_job) = (Vec::new(), Vec::new());
    for (key, reserved, advised, neediest) in [
        (cpu, reserved.millicores, advised.millicores, neediest.millicores),
        (memory, reserved.memory, advised.memory, neediest.memory),
    ] {
        if advised != reserved {
            if advised == neediest { &mut for_shape } else { &mut for_job }.push(key);
        }
    }
    let parts = [("set", for_shape), (apart, for_job)].into_iter();
    let parts: Vec<_> = parts
        .filter(|(_, keys)| !keys.is_empty())
        .map(|(verb, keys)| format!("{verb} `{}`", keys.join("` and `")))
        .collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESERVED: Usage = Usage { millicores: 4000, memory: 1024 << 20 };

    fn advised(millicores: u64, mebibytes: u64, out_of_memory: usize) -> Usage {
        let usage = Some(Usage { millicores, memory: mebibytes << 20 });
        Peaks { revision: "".into(), usage, runs: 1, out_of_memory, seen: Instant::now() }.advised(RESERVED)
    }

    #[test]
    fn a_change_is_advised_only_when_the_peak_is_far_under_or_close_to_the_reserve() {
        let alone = |advised| change(RESERVED, advised, advised, "");
        assert_eq!(alone(advised(2000, 900, 0)), None);
        assert_eq!(alone(advised(700, 200, 0)).unwrap(), "set `cpu = 1` and `memory = \"320 MiB\"`");
        assert_eq!(alone(advised(3000, 1000, 0)).unwrap(), "set `memory = \"1344 MiB\"`");
        assert_eq!(alone(advised(3000, 10, 1)).unwrap(), "set `memory = \"2048 MiB\"`");
    }

    #[test]
    fn a_shape_is_not_shrunk_under_its_neediest_job() {
        let text = change(RESERVED, advised(3000, 200, 0), RESERVED, "give this job a choice with").unwrap();
        assert_eq!(text, "give this job a choice with `memory = \"320 MiB\"`");
    }
}
