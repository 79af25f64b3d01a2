//! One of our scale sets: its name, its life at GitHub, and which pool serves it.
//!
//! A set's labels cannot change. So its name ends in its lane's key, which is a hash of them, and a
//! pool whose labels change gets a new set while the old one is retired.

use std::sync::{Arc, Mutex, MutexGuard};

use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    call::{Call, found, names, unusable},
    service::Service,
    session::Session,
    wire::{self, Totals},
};
use crate::{
    github::Error,
    model::{Label, LabelPattern, Labels, Lane, Owner, Pool, Pools},
};

const SETS: &str = "_apis/runtime/runnerscalesets";
const KEY_LENGTH: usize = 10;

pub struct Set {
    pub name: String,
    pub lane: Lane,
    /// In the pool's order, since an Enterprise Server may keep only the first.
    labels: Vec<Label>,
    /// Held while the set is looked up or made.
    place: tokio::sync::Mutex<Option<Place>>,
    /// Here and not with the listener, so that it can be closed once that is gone.
    session: Mutex<Option<Session>>,
}

/// Where GitHub has a set. One that is deleted and made again has another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub id: u64,
    /// When this process made it, if it did.
    pub made: Option<Instant>,
}

impl Place {
    pub fn call(self, method: Method, path: &str) -> Call {
        Call::new(method, format!("{SETS}/{}{path}", self.id))
    }
}

impl Set {
    pub fn of_pool(owner: &Owner, pool: &Pool) -> Option<Self> {
        let lane = pool.lane.clone()?;
        let name = format!("{}{}-{}", owner.prefix(), lane.pool, lane.key);
        let labels = pool.labels.iter().filter_map(LabelPattern::exact).cloned().collect();
        Some(Self { name, lane, labels, place: None.into(), session: None.into() })
    }

    /// The sets at GitHub whose names have exactly our form.
    pub async fn all_ours(owner: &Owner, service: &Service) -> Result<Vec<Self>, Error> {
        let listed: wire::List<wire::Set> = service.call(Call::new(Method::GET, SETS)).await?.json()?;
        Ok(listed.value.iter().filter_map(|set| Self::claim(owner, set)).collect())
    }

    fn claim(owner: &Owner, set: &wire::Set) -> Option<Self> {
        let (pool, key) = set.name.strip_prefix(owner.prefix())?.rsplit_once('-')?;
        let is_key =
            key.len() == KEY_LENGTH && key.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_key.then(|| Self {
            name: set.name.clone(),
            lane: Lane { pool: pool.into(), key: key.into() },
            labels: set.labels().to_vec(),
            place: Some(Place { id: set.id, made: None }).into(),
            session: None.into(),
        })
    }

    pub fn session(&self) -> MutexGuard<'_, Option<Session>> {
        self.session.lock().expect("no holder panics")
    }

    /// Whether the config has moved on from this set.
    pub fn is_retired(&self, pools: &Pools) -> bool {
        pools.get(&self.lane.pool).is_none_or(|pool| pool.lane.as_ref() != Some(&self.lane))
    }

    /// How many jobs GitHub may assign. Never 0, which has been seen to strand the jobs queued meanwhile.
    pub fn capacity(&self, pools: &Pools) -> usize {
        let is_akin = |pool: &&Pool| self.labels.iter().any(|label| offers(pool, label));
        let own = pools.get(&self.lane.pool).map(|pool| pool.max);
        let max = own.or_else(|| pools.iter().filter(is_akin).map(|pool| pool.max).max());
        max.unwrap_or(0).clamp(1, i32::MAX as usize)
    }

    /// The pool that runs a job of this set: its own, and once that is gone, any that fits the job.
    pub fn pool_for<'p>(&self, pools: &'p Pools, asked: &Labels) -> Option<&'p Pool> {
        pools.get(&self.lane.pool).or_else(|| {
            let all = Labels::from(self.labels.clone());
            pools.get(&pools.fit(if asked.is_empty() { &all } else { asked }).ok()?.shape.name.pool)
        })
    }

    /// The labels by which the planner is to know a job of this set.
    pub fn labels_for(&self, pools: &Pools, asked: &Labels) -> Labels {
        let pool = self.pool_for(pools, asked);
        let lane =
            Lane { pool: pool.map_or(&self.lane.pool, |pool| &pool.name).clone(), ..self.lane.clone() };
        let kept = asked.iter().filter(|label| pool.is_none_or(|pool| offers(pool, label)));
        kept.cloned().chain([lane.label()]).collect()
    }

    /// Where the set was last found, without asking GitHub.
    pub async fn last_place(&self) -> Option<Place> {
        *self.place.lock().await
    }

    /// Where the set is, if it is anywhere.
    pub async fn find(&self, service: &Service) -> Result<Option<Place>, Error> {
        let mut place = self.place.lock().await;
        if place.is_none() {
            *place = self.look_up(service).await?;
        }
        Ok(*place)
    }

    pub async fn find_or_make(&self, service: &Service) -> Result<Place, Error> {
        let mut place = self.place.lock().await;
        if place.is_none() {
            *place = self.look_up(service).await?;
        }
        match *place {
            Some(place) => Ok(place),
            None => Ok(*place.insert(self.make(service).await?)),
        }
    }

    /// Passes `outcome` on, or else nothing if it says that the set is gone, which is then forgotten.
    pub async fn unless_gone<T>(&self, place: Place, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        let answer = found(outcome)?;
        if answer.is_none() && self.place.lock().await.take_if(|known| *known == place).is_some() {
            tracing::warn!(set = self.name, "the scale set has been deleted at GitHub");
            self.session().take_if(|session| session.place == place);
        }
        Ok(answer)
    }

    /// GitHub's totals now. A set that does not exist has no jobs.
    pub async fn totals(&self, service: &Service) -> Result<Option<(Place, Totals)>, Error> {
        let Some(place) = self.find(service).await? else { return Ok(None) };
        let reply = self.unless_gone(place, service.call(place.call(Method::GET, "")).await).await?;
        let Some(reply) = reply else { return Ok(None) };
        let totals = match reply.json::<wire::Set>()?.statistics {
            Some(totals) => Some(totals),
            None => Session::refresh(self, service).await?,
        };
        Ok(Some((
            place,
            totals.ok_or_else(|| unusable("a reading of the scale set", "it has no statistics"))?,
        )))
    }

    pub async fn delete(&self, service: &Arc<Service>, place: Place) -> Result<(), Error> {
        Session::close(self, service).await;
        found(service.call(place.call(Method::DELETE, "")).await)?;
        *self.place.lock().await = None;
        tracing::info!(set = self.name, "deleted a scale set");
        Ok(())
    }

    async fn look_up(&self, service: &Service) -> Result<Option<Place>, Error> {
        let call = Call::new(Method::GET, SETS)
            .query("runnerGroupId", group(service).await?)
            .query("name", &self.name);
        let sets: wire::List<wire::Set> = service.call(call).await?.json()?;
        let set = sets.value.iter().find(|set| set.name.eq_ignore_ascii_case(&self.name));
        Ok(set.inspect(|set| self.check_labels(set)).map(|set| Place { id: set.id, made: None }))
    }

    async fn make(&self, service: &Service) -> Result<Place, Error> {
        let labels =
            Value::from_iter(self.labels.iter().map(|name| json!({ "type": "System", "name": name })));
        // A runner that is told to update first would do so anew for each job.
        let body = json!({
            "name": self.name, "runnerGroupId": group(service).await?, "labels": labels,
            "RunnerSetting": { "disableUpdate": true },
        });
        let set: wire::Set = match service.call(Call::new(Method::POST, SETS).body(body)).await {
            // Another copy of the dispatcher was quicker.
            Err(error) if names(&error, "ExistsException") => {
                return self.look_up(service).await?.ok_or(error);
            }
            reply => reply?.json()?,
        };
        tracing::info!(set = self.name, pool = &*self.lane.pool, "created a scale set");
        self.check_labels(&set);
        Ok(Place { id: set.id, made: Some(Instant::now()) })
    }

    fn check_labels(&self, set: &wire::Set) {
        let kept = set.labels();
        let lost: Labels = self.labels.iter().filter(|label| !kept.contains(label)).cloned().collect();
        if !lost.is_empty() {
            tracing::error!(
                set = self.name,
                labels = lost.to_string(),
                "GitHub has dropped labels of a scale set, so jobs that ask for them never reach it; on \
                 Enterprise Server, turn on DistributedTask.AllowRunnerScaleSetCustomLabels and run `cleanup`"
            );
        }
    }
}

fn offers(pool: &Pool, label: &Label) -> bool {
    pool.patterns().any(|pattern| pattern.accepts(label))
}

async fn group(service: &Service) -> Result<u64, Error> {
    service.group().await?.ok_or_else(|| unusable("a search for `runner_group`", "there is no such group"))
}
