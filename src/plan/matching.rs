//! Pairs queued jobs with the runners that could take them.
//!
//! The matching is a maximum one, so no runner is launched that a better pairing would have saved.
//! It works on kinds: a demand is a kind of job, and a supply a kind of runner.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashMapExt};

use super::kinds::{Kind, Kinds};
use crate::model::{Digest, Labels, ShapeName};

/// A runner, as far as pairing goes.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    labels: &'a Labels,
    /// Of `labels`, which then need reading for only one runner of a kind.
    digest: Digest,
    /// Its shape, if the backend has no place for it. A job of another shape may well find one, and so
    /// does not wait for this runner.
    unplaced: Option<&'a ShapeName>,
}

impl<'a> Offer<'a> {
    pub fn new(labels: &'a Labels, unplaced: Option<&'a ShapeName>) -> Self {
        Self { labels, digest: labels.digest(), unplaced }
    }
}

/// Which kinds of runner serve which kinds of job. Runners can be added between pairings.
pub struct Graph<'a> {
    demands: &'a Kinds<'a>,
    /// For each kind of job, the kinds of runner that serve it, and those that are its own: placed, and not.
    edges: Vec<Vec<usize>>,
    own: Vec<[Option<usize>; 2]>,
    supplies: HashMap<(Digest, Option<ShapeName>), usize>,
    /// The kind of each runner.
    runners: Vec<usize>,
}

impl<'a> Graph<'a> {
    pub fn new(demands: &'a Kinds) -> Self {
        let (edges, own) = (vec![Vec::new(); demands.len()], vec![[None; 2]; demands.len()]);
        Self { demands, edges, own, supplies: HashMap::new(), runners: Vec::new() }
    }

    pub fn add(&mut self, Offer { labels, digest, unplaced }: Offer) {
        let new = self.supplies.len();
        let supply = *self.supplies.entry((digest, unplaced.cloned())).or_insert(new);
        self.runners.push(supply);
        if supply != new {
            return;
        }
        for demand in self.demands.served_by(labels) {
            let Kind { asks, fit, fallbacks, .. } = &self.demands[demand];
            let fit = fit.as_ref().ok().filter(|fit| unplaced.is_none_or(|shape| *shape == fit.shape.name));
            if fit.is_some() || unplaced.is_none_or(|shape| fallbacks.contains(shape)) {
                // A claim with no job cannot fall back, so it turns last to a runner that has no place.
                let at = if asks.is_none() && unplaced.is_none() { 0 } else { self.edges[demand].len() };
                self.edges[demand].insert(at, supply);
            }
            if fit.is_some_and(|fit| fit.labels == *labels) {
                self.own[demand][usize::from(unplaced.is_some())] = Some(supply);
            }
        }
    }

    /// For each of `jobs`, which are indexes into the demands, the index of its runner. Where some must go
    /// without, the earlier jobs win. So do the earlier runners of a kind.
    pub fn pair(&self, jobs: &[usize]) -> Vec<Option<usize>> {
        let mut supplies = vec![Supply::default(); self.supplies.len()];
        self.runners.iter().for_each(|supply| supplies[*supply].free += 1);
        let mut flow = Flow { edges: &self.edges, supplies, marks: vec![Marks::default(); self.edges.len()] };
        // A job's own kind of runner comes first, or an older job whose pool is full would claim it.
        let is_real = |demand: usize| self.demands[demand].asks.is_some();
        let mut served: Vec<bool> =
            jobs.iter().map(|&demand| is_real(demand) && flow.take_any(demand, self.own[demand])).collect();
        for (demand, served) in jobs.iter().zip(&mut served) {
            *served = *served || flow.augment(*demand);
        }

        let mut shares: Vec<VecDeque<usize>> = vec![VecDeque::new(); self.demands.len()];
        for (runner, &supply) in self.runners.iter().enumerate() {
            if let Some((&demand, _)) = flow.supplies[supply].taken.first_key_value() {
                flow.release(demand, supply);
                shares[demand].push_back(runner);
            }
        }
        jobs.iter()
            .zip(served)
            .map(|(demand, served)| served.then(|| shares[*demand].pop_front()).flatten())
            .collect()
    }
}

/// A kind of runner.
#[derive(Clone, Default)]
struct Supply {
    free: usize,
    /// How many each kind of job has.
    taken: BTreeMap<usize, usize>,
}

/// A pairing that is under way.
struct Flow<'a> {
    edges: &'a [Vec<usize>],
    supplies: Vec<Supply>,
    marks: Vec<Marks>,
}

/// What earlier searches have shown of a kind of job. It keeps their sum linear.
#[derive(Clone, Default)]
struct Marks {
    /// How many of its first edges lead to no free runner. None comes free again.
    spent: usize,
    /// The edge by which it last displaced another, where there are likely more to displace.
    lead: usize,
    /// A search from it has failed, so no later one can succeed.
    is_hopeless: bool,
}

impl Flow<'_> {
    fn take_any(&mut self, demand: usize, of: [Option<usize>; 2]) -> bool {
        let free = of.into_iter().flatten().find(|supply| self.supplies[*supply].free > 0);
        free.inspect(|supply| self.take(demand, *supply)).is_some()
    }

    /// Finds `start` one more runner, if need be by moving other jobs to other runners.
    fn augment(&mut self, start: usize) -> bool {
        if self.marks[start].is_hopeless || self.edges[start].is_empty() {
            return false;
        }
        if self.take_free(start) {
            return true;
        }
        // For each kind of job reached: who wants one of its runners, and by which edge.
        let mut displaced_by: HashMap<usize, Option<(usize, usize)>> = HashMap::from_iter([(start, None)]);
        let mut queue = VecDeque::from([start]);
        while let Some(demand) = queue.pop_front() {
            let (edges, lead) = (&self.edges[demand], self.marks[demand].lead);
            for edge in (lead..edges.len()).chain(0..lead) {
                let holders = self.supplies[edges[edge]].taken.keys().copied();
                let new = holders.filter(|it| !self.marks[*it].is_hopeless && !displaced_by.contains_key(it));
                for mut holder in Vec::from_iter(new) {
                    displaced_by.insert(holder, Some((demand, edge)));
                    queue.push_back(holder);
                    if self.take_free(holder) {
                        while let Some((taker, edge)) = displaced_by[&holder] {
                            self.displace(holder, taker, edge);
                            holder = taker;
                        }
                        return true;
                    }
                }
            }
        }
        displaced_by.into_keys().for_each(|demand| self.marks[demand].is_hopeless = true);
        false
    }

    fn take_free(&mut self, demand: usize) -> bool {
        let (edges, spent) = (&self.edges[demand], &mut self.marks[demand].spent);
        *spent += edges[*spent..].iter().take_while(|supply| self.supplies[**supply].free == 0).count();
        edges.get(*spent).inspect(|supply| self.take(demand, **supply)).is_some()
    }

    fn displace(&mut self, holder: usize, taker: usize, edge: usize) {
        let supply = self.edges[taker][edge];
        self.release(holder, supply);
        self.take(taker, supply);
        self.marks[taker].lead = edge;
    }

    fn take(&mut self, demand: usize, supply: usize) {
        self.supplies[supply].free -= 1;
        *self.supplies[supply].taken.entry(demand).or_default() += 1;
    }

    fn release(&mut self, demand: usize, supply: usize) {
        let supply = &mut self.supplies[supply];
        supply.free += 1;
        if *supply.taken.entry(demand).and_modify(|count| *count -= 1).or_default() == 0 {
            supply.taken.remove(&demand);
        }
    }
}
