//! Pools, their shapes, and which of them fits a job.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use super::{BackendKind, Label, LabelPattern, Labels, Lane, Profile, Size, Warm, Workload};

/// A kind of runner that the operator offers.
#[derive(Clone, Debug)]
pub struct Pool {
    pub name: Arc<str>,
    pub labels: Vec<LabelPattern>,
    /// Carried like `labels`, and a job must ask for each.
    pub require: Vec<LabelPattern>,
    pub choices: Vec<ChoiceGroup>,
    pub max: usize,
    /// The most runners with each of these picks.
    pub caps: BTreeMap<Label, usize>,
    /// The part of the limits that no other pool may take.
    pub reserve: Size,
    /// The higher goes first.
    pub priority: i32,
    pub warm: Warm,
    /// Whether its runners are started for jobs that are only expected.
    pub ahead: bool,
    pub fallback: Option<Fallback>,
    pub start_timeout: Duration,
    pub idle_timeout: Duration,
    /// Whether the operator accepts that anyone's pull request can run here.
    pub public: bool,
    /// Where its runners are registered, if GitHub keeps a queue for it.
    pub lane: Option<Lane>,
    /// One for each way to pick from `choices`, by its picks.
    pub shapes: BTreeMap<Labels, Arc<Shape>>,
}

/// Where a pool's jobs go while its runners find no place.
#[derive(Clone, Debug)]
pub struct Fallback {
    pub pool: Arc<str>,
    /// How long a runner waits for a place.
    pub after: Duration,
    /// How long launches then go straight to the other pool.
    pub retry_after: Duration,
}

/// Labels of which a job may ask for one.
#[derive(Clone, Debug)]
pub struct ChoiceGroup {
    pub name: String,
    pub labels: Labels,
    pub default: Option<Label>,
}

/// A pool with one pick from each of its choices.
#[derive(Clone, Debug)]
pub struct Shape {
    pub name: ShapeName,
    pub backend: BackendKind,
    pub workload: Arc<Workload>,
    pub size: Size,
    pub vars: serde_json::Map<String, serde_json::Value>,
    pub jobspec: Option<OwnJobspec>,
    /// A hash of all the above: it changes when a runner launched now would differ.
    pub revision: Arc<str>,
    /// Each workload key that the operator set, and the `file:line` at which.
    pub origins: BTreeMap<String, String>,
}

impl Shape {
    /// What, if anything, a stranger's pull request should not get from this shape's runners.
    pub fn exposure(&self) -> Option<&'static str> {
        let unknown = self.jobspec.as_ref().map(|_| "whatever its own jobspec grants");
        self.workload.exposure(self.backend).or(unknown)
    }
}

/// A template that the operator wrote in place of the built-in one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnJobspec {
    pub path: PathBuf,
    pub text: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeName {
    pub pool: Arc<str>,
    pub picks: Labels,
}

impl fmt::Display for ShapeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.picks.is_empty() { self.pool.fmt(f) } else { write!(f, "{} ({})", self.pool, self.picks) }
    }
}

/// The runner that a pool would start for a job.
#[derive(Clone, Debug)]
pub struct Fit {
    pub shape: Arc<Shape>,
    /// The labels that it registers with.
    pub labels: Labels,
}

impl Fit {
    pub fn profile(&self) -> Profile {
        let Shape { name, revision, size, .. } = &*self.shape;
        Profile { shape: name.clone(), revision: revision.clone(), labels: self.labels.clone(), size: *size }
    }
}

/// One thing that keeps a pool from serving a job.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("the job asks for no labels")]
    NoLabels,
    #[error("it does not offer `{0}`")]
    NotOffered(Label),
    #[error("the value in `{0}` is not 1 to 64 letters, digits, dots, dashes or underscores")]
    UnsafeValue(Label),
    #[error("`{0}` and `{1}` are choices of one group")]
    TwoPicks(Label, Label),
    #[error("it requires `{0}`")]
    NotAsked(LabelPattern),
    #[error("its runner would have more than GitHub's limit of 100 labels")]
    TooManyLabels,
}

impl Pool {
    pub const MAX_LABELS: usize = 100;

    /// The labels that all its runners carry.
    pub fn patterns(&self) -> impl Iterator<Item = &LabelPattern> {
        self.labels.iter().chain(&self.require)
    }

    /// The runner for a job that asks for `asked`, or all that stands in the way.
    pub fn fit(&self, asked: &Labels) -> Result<Fit, Vec<Misfit>> {
        let mut misfits: Vec<Misfit> = asked.iter().filter_map(|label| self.refuse(label)).collect();
        if asked.is_empty() {
            misfits.push(Misfit::NoLabels);
        }
        let unasked = self.require.iter().filter(|pattern| !asked.iter().any(|label| pattern.covers(label)));
        misfits.extend(unasked.cloned().map(Misfit::NotAsked));

        let mut picks = Vec::new();
        for group in &self.choices {
            let mut chosen = group.labels.iter().filter(|label| asked.contains(label));
            match (chosen.next(), chosen.next()) {
                (Some(one), Some(other)) => misfits.push(Misfit::TwoPicks(one.clone(), other.clone())),
                (pick, _) => picks.extend(pick.or(group.default.as_ref()).cloned()),
            }
        }
        if !misfits.is_empty() {
            return Err(misfits);
        }

        let exact = self.patterns().filter_map(LabelPattern::exact);
        // A job that is left in a former lane needs a runner there.
        let lane =
            self.lane.as_ref().filter(|lane| !asked.iter().any(|label| lane.is_akin(label))).map(Lane::label);
        let own = Vec::from_iter(exact.chain(&picks).chain(&lane));
        // Sorting a job's copy of one of those would read its text, for which a plan waits on memory.
        let more = asked.iter().filter(|label| !own.contains(label));
        let labels: Labels = own.iter().copied().chain(more).cloned().collect();
        if labels.len() > Self::MAX_LABELS + usize::from(self.lane.is_some()) {
            return Err(vec![Misfit::TooManyLabels]);
        }
        Ok(Fit { shape: self.shapes[&Labels::from(picks)].clone(), labels })
    }

    /// The runner for a job that makes no choice. There is none if a `*` label is required.
    pub fn usual_fit(&self) -> Option<Fit> {
        self.fit(&self.patterns().filter_map(LabelPattern::exact).cloned().collect()).ok()
    }

    /// The runner for a job that another pool sends here, and that need not ask for what this requires.
    pub fn stand_in(&self, asked: &Labels) -> Option<Fit> {
        let required = self.require.iter().filter_map(LabelPattern::exact);
        self.fit(&asked.iter().chain(required).cloned().collect()).ok()
    }

    fn refuse(&self, label: &Label) -> Option<Misfit> {
        let is_choice = self.choices.iter().any(|group| group.labels.contains(label));
        let is_lane = self.lane.as_ref().is_some_and(|lane| lane.is_akin(label));
        if is_choice || is_lane || self.patterns().any(|pattern| pattern.accepts(label)) {
            None
        } else if self.patterns().any(|pattern| pattern.covers(label)) {
            Some(Misfit::UnsafeValue(label.clone()))
        } else {
            Some(Misfit::NotOffered(label.clone()))
        }
    }
}

/// Why no pool serves a job, told by the pool that comes nearest.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("no pool fits; the nearest is `{nearest}`, but {misfit}")]
pub struct NoFit {
    pub nearest: Arc<str>,
    pub misfit: Misfit,
    /// Whether that pool offers none of the job's labels, as for a job on GitHub's own runners.
    pub is_foreign: bool,
}

/// All pools, by name. Only a config with tasks may have none.
#[derive(Clone, Debug, Default)]
pub struct Pools {
    by_name: BTreeMap<Arc<str>, Pool>,
    /// For each pool that is a fallback, how many fallbacks it takes at most to come to it.
    depths: BTreeMap<Arc<str>, usize>,
    reserved: Size,
}

impl Pools {
    pub fn new(pools: impl IntoIterator<Item = Pool>) -> Option<Self> {
        let by_name: BTreeMap<_, _> = pools.into_iter().map(|pool| (pool.name.clone(), pool)).collect();
        let reserved = by_name.values().map(|pool| pool.reserve).sum();
        let pools = Self { by_name, depths: BTreeMap::new(), reserved };
        let mut depths = BTreeMap::new();
        for (depth, pool) in pools.iter().flat_map(|first| (1..).zip(pools.fallbacks(first))) {
            depths.entry(pool.name.clone()).and_modify(|most| *most = depth.max(*most)).or_insert(depth);
        }
        (!pools.is_empty()).then_some(Self { depths, ..pools })
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.by_name.values()
    }

    pub fn get(&self, name: &str) -> Option<&Pool> {
        self.by_name.get(name)
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.iter().flat_map(|pool| pool.shapes.values())
    }

    /// The sum of their reserves.
    pub fn reserved(&self) -> Size {
        self.reserved
    }

    /// The pools that `first` falls back to, in order. It ends even if they come round.
    pub fn fallbacks(&self, first: &Pool) -> impl Iterator<Item = &Pool> {
        let next = |pool: &Pool| self.get(&pool.fallback.as_ref()?.pool);
        std::iter::successors(next(first), move |pool| next(pool)).take(self.by_name.len())
    }

    pub fn shape(&self, name: &ShapeName) -> Option<&Arc<Shape>> {
        self.get(&name.pool)?.shapes.get(&name.picks)
    }

    /// The pool with the fewest labels that the job did not ask for. Of those, one that is no other's
    /// fallback, and then the first by name.
    pub fn fit(&self, asked: &Labels) -> Result<Fit, NoFit> {
        let offering = self.iter().filter(|pool| asked.iter().all(|label| pool.refuse(label).is_none()));
        let fits = offering.filter_map(|pool| Some((pool, pool.fit(asked).ok()?)));
        let best = fits.min_by_key(|(pool, fit)| (fit.labels.len(), self.depths.get(&pool.name)));
        best.map(|(_, fit)| fit).ok_or_else(|| self.nearest_miss(asked))
    }

    fn nearest_miss(&self, asked: &Labels) -> NoFit {
        let misses = self.iter().filter_map(|pool| Some((pool, pool.fit(asked).err()?)));
        let Some((pool, mut misfits)) = misses.min_by_key(|(_, misfits)| misfits.len()) else {
            let misfit = asked.iter().next().cloned().map_or(Misfit::NoLabels, Misfit::NotOffered);
            return NoFit { nearest: "(none)".into(), misfit, is_foreign: true };
        };
        let not_offered = misfits.iter().filter(|misfit| matches!(misfit, Misfit::NotOffered(_)));
        let is_foreign = not_offered.count() == asked.len();
        NoFit { nearest: pool.name.clone(), misfit: misfits.swap_remove(0), is_foreign }
    }
}
