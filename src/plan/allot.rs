//! Pairs claims with runners, and launches for those left over.

use foldhash::HashMap;

use super::{
    Reason,
    fallback::Router,
    fleet::Candidate,
    matching::{Graph, Offer},
    queue::{Cause, Claim, Queue, Share},
    room::Room,
};
use crate::model::Fit;

/// A claim's runner, by its place among the candidates and then the launches.
pub type Verdict = Result<usize, Reason>;

/// One verdict for each claim, and the launches. New runners change the best pairing, so this goes on
/// until it adds none, which leaves the next plan nothing to add.
pub fn allot(
    queue: &Queue,
    candidates: &[Candidate],
    router: &Router,
    room: &mut Room,
) -> (Vec<Verdict>, Vec<(Cause, Fit)>) {
    let mut graph = Graph::new(&queue.kinds);
    candidates.iter().for_each(|candidate| graph.add(candidate.offer));
    let kinds: Vec<usize> = queue.claims.iter().map(|claim| claim.kind).collect();
    let mut launches = Vec::new();
    loop {
        let (pairs, launched) = (graph.pair(&kinds), launches.len());
        let mut round = Round::new(queue, &pairs, router, room);
        let mut launch = |claim: &Claim| {
            let fit = round.admit(claim)?;
            graph.add(Offer::new(&fit.labels, None));
            launches.push((claim.cause, fit));
            Ok(candidates.len() + launches.len() - 1)
        };
        let claims = queue.claims.iter().zip(pairs);
        let verdicts = claims.map(|(claim, paired)| paired.map_or_else(|| launch(claim), Ok)).collect();
        if launches.len() == launched {
            return (verdicts, launches);
        }
    }
}

/// One pass through the claims that have no runner, in order.
struct Round<'a, 'r> {
    queue: &'a Queue<'a>,
    router: &'a Router<'a>,
    room: &'a mut Room<'r>,
    /// How many runners each repository has, or is promised.
    taken: Vec<usize>,
    /// By kind. Room only shrinks in one round, so a kind that is refused once stays refused.
    refused: Vec<Option<Reason>>,
    /// The kinds of job that wait on their repository's limit.
    capped: HashMap<usize, Reason>,
}

impl<'a, 'r> Round<'a, 'r> {
    fn new(queue: &'a Queue, pairs: &[Option<usize>], router: &'a Router, room: &'a mut Room<'r>) -> Self {
        room.rewind();
        let mut taken: Vec<usize> = queue.shares.iter().map(|share| share.running).collect();
        for share in queue.claims.iter().zip(pairs).filter_map(|(claim, paired)| paired.and(claim.share)) {
            taken[share] += 1;
        }
        Self {
            queue,
            router,
            room,
            taken,
            refused: vec![None; queue.kinds.len()],
            capped: HashMap::default(),
        }
    }

    /// Takes the room for a runner, or says why there is to be none.
    fn admit(&mut self, claim: &Claim) -> Result<Fit, Reason> {
        self.refused[claim.kind].clone().map_or(Ok(()), Err)?;
        let kind = &self.queue.kinds[claim.kind];
        let fit = kind.fit.as_ref().map_err(Reason::clone)?;
        match claim.cause {
            Cause::Job(_) => self.check_share(claim)?,
            Cause::Warm => self.check_spill(fit)?,
            Cause::Ahead(_) => self.check_spill(fit).and_then(|()| self.room.check_slack(&fit.shape))?,
        }
        let admitted = self.router.admit(fit, kind, self.room).inspect_err(|reason| {
            if reason.limit().is_some() {
                self.room.save_up_for(fit);
            }
            self.refused[claim.kind] = Some(reason.clone());
        })?;
        claim.share.into_iter().for_each(|share| self.taken[share] += 1);
        Ok(admitted)
    }

    fn check_share(&mut self, claim: &Claim) -> Result<(), Reason> {
        let full = claim.share.filter(|at| self.taken[*at] >= self.queue.shares[*at].max);
        let Some(Share { repository, max, .. }) = full.map(|at| &self.queue.shares[at]) else {
            return Ok(());
        };
        let reason = Reason::RepositoryFull { repository: repository.clone(), max: *max };
        self.capped.entry(claim.kind).or_insert_with(|| reason.clone());
        Err(reason)
    }

    /// A job that a cap holds back would take an idle runner at once, and so would the next such job its
    /// replacement. That would undo the cap, and spend another pool's `max` and reserve.
    fn check_spill(&self, fit: &Fit) -> Result<(), Reason> {
        let jobs = self.queue.kinds.jobs_served_by(&fit.labels);
        let reasons = jobs.flat_map(|kind| [self.capped.get(&kind), self.refused[kind].as_ref()]);
        reasons.flatten().find(|reason| reason.is_cap()).cloned().map_or(Ok(()), Err)
    }
}
