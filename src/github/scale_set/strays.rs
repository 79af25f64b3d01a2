//! Removes the registrations that a deleted set leaves behind.
//!
//! Whether GitHub deletes a set's runners with it is not known. One that stays looks idle, and so stands
//! in for a job of the set that was made in its place, which it can never get.

use std::{collections::BTreeMap, convert::Infallible};

use http::Method;

use super::{ScaleSets, call::found, set::Place};
use crate::{
    github::Error,
    model::{Presence, RegistrationId},
};

pub async fn sweep(source: &ScaleSets) -> Infallible {
    let mut listings = source.roster.latest.subscribe();
    loop {
        listings.changed().await.expect("the roster outlives this");
        for (set, runners) in suspects(source).await {
            if let Err(error) = evict(source, set, runners).await {
                tracing::debug!(set, %error, "cannot remove the runners of a deleted scale set");
            }
        }
    }
}

/// The idle runners in sets that we do not listen to, by set.
async fn suspects(source: &ScaleSets) -> BTreeMap<u64, Vec<RegistrationId>> {
    let mut suspects: BTreeMap<u64, Vec<RegistrationId>> = BTreeMap::new();
    for runner in source.roster.latest.borrow().iter().flat_map(|listing| listing.runners.values()) {
        if let Some(set) = runner.set.filter(|_| runner.presence == Presence::Idle) {
            suspects.entry(set).or_default().push(runner.id);
        }
    }
    for set in source.all_sets() {
        set.last_place().await.map(|place| suspects.remove(&place.id));
    }
    suspects
}

async fn evict(source: &ScaleSets, set: u64, runners: Vec<RegistrationId>) -> Result<(), Error> {
    // It may be one that another copy of the dispatcher has just made.
    let reading = Place { id: set, made: None }.call(Method::GET, "");
    if found(source.service.call(reading).await)?.is_none() {
        for runner in runners {
            source.roster.remove(&source.service, runner).await?;
        }
    }
    Ok(())
}
