//! Pairs queued jobs with the runners that could take them.
//!
//! The matching is a maximum one, so no runner is launched that a better pairing would have saved.
//! It works on kinds, which are distinct sets of labels, since thousands of jobs come in a few kinds.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::model::{Fit, Label, Labels, ShapeName};

/// A kind of job.
pub struct Demand<'a> {
    /// Absent for a job that is only expected. That takes what the others leave of its own kind of runner.
    pub asks: Option<&'a Labels>,
    /// The runner that we would launch for it.
    pub would_get: Option<&'a Fit>,
    /// The shapes that it would fall back to.
    pub fallbacks: &'a [ShapeName],
}

/// A runner, as far as pairing goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Offer<'a> {
    pub labels: &'a Labels,
    /// Its shape, if the backend has no place for it. A job of another shape may well find one, and so
    /// does not wait for this runner.
    pub unplaced: Option<&'a ShapeName>,
}

impl Offer<'_> {
    fn serves(&self, demand: &Demand) -> bool {
        let is_its = |shape: &ShapeName| {
            demand.would_get.is_some_and(|fit| fit.shape.name == *shape) || demand.fallbacks.contains(shape)
        };
        demand.asks.is_some_and(|asks| self.labels.serve(asks)) && self.unplaced.is_none_or(is_its)
    }
}

/// For each of `jobs`, which are indexes into `demands`, the index of its runner. Where some must go
/// without, the earlier jobs win. So do the earlier runners of a kind.
pub fn pair(demands: &[Demand], jobs: &[usize], runners: &[Offer]) -> Vec<Option<usize>> {
    let mut graph = Graph::new(demands, runners);
    // A job's own kind of runner comes first, or an older job whose pool is full would claim it.
    let is_real = |demand: usize| demands[demand].asks.is_some();
    let mut served: Vec<bool> =
        jobs.iter().map(|demand| is_real(*demand) && graph.take_own(*demand)).collect();
    for (demand, served) in jobs.iter().zip(&mut served) {
        *served = *served || graph.augment(*demand);
    }

    let mut shares: Vec<VecDeque<usize>> = vec![VecDeque::new(); demands.len()];
    for supply in &graph.supplies {
        let takers = supply.taken.iter().flat_map(|(demand, count)| std::iter::repeat_n(*demand, *count));
        takers.zip(&supply.runners).for_each(|(demand, runner)| shares[demand].push_back(*runner));
    }
    jobs.iter()
        .zip(served)
        .map(|(demand, served)| served.then(|| shares[*demand].pop_front()).flatten())
        .collect()
}

/// A kind of runner.
#[derive(Default)]
struct Supply {
    runners: Vec<usize>,
    free: usize,
    /// How many each kind of job has.
    taken: BTreeMap<usize, usize>,
}

struct Graph {
    supplies: Vec<Supply>,
    /// For each kind of job, the kinds of runner that serve it, and those that are its own: placed, and not.
    edges: Vec<Vec<usize>>,
    own: Vec<[Option<usize>; 2]>,
    /// Kinds of job from which a search has failed. No later one can succeed, which keeps this linear.
    hopeless: Vec<bool>,
}

impl Graph {
    fn new(demands: &[Demand], runners: &[Offer]) -> Self {
        let (mut supplies, mut offers) = (Vec::<Supply>::new(), Vec::new());
        let mut kinds: HashMap<Offer, usize> = HashMap::new();
        let mut carriers: HashMap<&Label, Vec<usize>> = HashMap::new();
        for (runner, &offer) in runners.iter().enumerate() {
            let kind = *kinds.entry(offer).or_insert_with(|| {
                offer.labels.iter().for_each(|label| carriers.entry(label).or_default().push(supplies.len()));
                supplies.push(Supply::default());
                offers.push(offer);
                supplies.len() - 1
            });
            supplies[kind].runners.push(runner);
            supplies[kind].free += 1;
        }
        let own = |demand: &Demand| {
            let Some(Fit { labels, shape }) = demand.would_get else { return [None; 2] };
            [None, Some(&shape.name)].map(|unplaced| kinds.get(&Offer { labels, unplaced }).copied())
        };
        let serving = |demand: &Demand| {
            let Some(asks) = demand.asks else { return own(demand).into_iter().flatten().collect() };
            let candidates = asks.iter().map(|label| carriers.get(label).map_or(&[][..], Vec::as_slice));
            // Starting from the rarest label spares comparing each run's jobs with every other run's runners.
            let rarest = candidates.min_by_key(|kinds| kinds.len()).unwrap_or_default();
            rarest.iter().copied().filter(|kind| offers[*kind].serves(demand)).collect()
        };
        Self {
            edges: demands.iter().map(serving).collect(),
            own: demands.iter().map(own).collect(),
            hopeless: vec![false; demands.len()],
            supplies,
        }
    }

    fn take_own(&mut self, demand: usize) -> bool {
        let own = self.own[demand].into_iter().flatten().find(|supply| self.supplies[*supply].free > 0);
        own.inspect(|supply| self.take(demand, *supply)).is_some()
    }

    /// Finds `start` one more runner, if need be by moving other jobs to other runners.
    fn augment(&mut self, start: usize) -> bool {
        if self.hopeless[start] || self.edges[start].is_empty() {
            return false;
        }
        // For each kind of job reached: who wants one of its runners, and of which kind.
        let mut displaced_by: HashMap<usize, Option<(usize, usize)>> = HashMap::from([(start, None)]);
        let mut queue = VecDeque::from([start]);
        while let Some(mut demand) = queue.pop_front() {
            if let Some(&free) = self.edges[demand].iter().find(|supply| self.supplies[**supply].free > 0) {
                self.take(demand, free);
                while let Some((taker, supply)) = displaced_by[&demand] {
                    self.release(demand, supply);
                    self.take(taker, supply);
                    demand = taker;
                }
                return true;
            }
            for &supply in &self.edges[demand] {
                for &holder in self.supplies[supply].taken.keys().filter(|holder| !self.hopeless[**holder]) {
                    displaced_by.entry(holder).or_insert_with(|| {
                        queue.push_back(holder);
                        Some((demand, supply))
                    });
                }
            }
        }
        displaced_by.into_keys().for_each(|demand| self.hopeless[demand] = true);
        false
    }

    fn take(&mut self, demand: usize, supply: usize) {
        self.supplies[supply].free -= 1;
        *self.supplies[supply].taken.entry(demand).or_default() += 1;
    }

    fn release(&mut self, demand: usize, supply: usize) {
        let supply = &mut self.supplies[supply];
        supply.free += 1;
        supply.taken.entry(demand).and_modify(|count| *count -= 1);
        supply.taken.retain(|_, count| *count > 0);
    }
}
