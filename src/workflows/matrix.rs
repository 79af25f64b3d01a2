//! A job's `strategy.matrix`, as its legs.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Map, Value};

use super::expression::{Scope, get, is_open, open, weight};

/// GitHub's own limit.
const MAX_LEGS: usize = 256;
/// Before `exclude`.
const MAX_COMBINATIONS: usize = 4096;

type Leg = Map<String, Value>;

/// Each leg that `matrix` can have. One that only a run can tell is open.
pub fn legs(matrix: &Value, scope: Scope) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for matrix in scope.expand(matrix) {
        match matrix {
            Value::Object(keys) => all.extend(legs_of(keys, scope)?),
            other => all.push(other),
        }
    }
    Ok(all)
}

fn legs_of(mut keys: Leg, scope: Scope) -> Result<Vec<Value>> {
    let [include, exclude] =
        ["include", "exclude"].map(|key| items(&keys.remove(key).unwrap_or_default(), scope));
    let axes = keys.values().map(|values| items(values, scope)).collect();
    let ways = scope
        .ways(axes, MAX_COMBINATIONS)
        .with_context(|| format!("its matrix has more than the limit of {MAX_COMBINATIONS} combinations"))?;
    // Each combination gets every key, and is held against every entry.
    let each: usize = keys.keys().map(String::len).chain(include.iter().chain(&exclude).map(weight)).sum();
    scope.spend(ways.len() * each).context("its matrix is too large")?;
    let named = |way: Vec<Value>| keys.keys().cloned().zip(way).collect();
    let mut legs: Vec<Leg> = ways.into_iter().filter(|way| !way.is_empty()).map(named).collect();
    legs.retain(|leg| !exclude.iter().filter_map(Value::as_object).any(|unwanted| has_all(leg, unwanted)));
    let too_many = || format!("its matrix has more than GitHub's limit of {MAX_LEGS} jobs");
    ensure!(legs.len() <= MAX_LEGS, too_many());

    // An entry extends each leg whose own values it leaves alone. If there is none, it is a new leg.
    let mut added = Vec::new();
    for entry in &include {
        let Some(entry) = entry.as_object() else {
            added.push(open("matrix"));
            continue;
        };
        let (own, more): (Leg, Leg) =
            entry.clone().into_iter().partition(|(key, _)| get(&keys, key).is_some());
        let extended = legs.iter_mut().filter(|leg| has_all(leg, &own)).map(|leg| leg.extend(more.clone()));
        if extended.count() == 0 {
            added.push(entry.clone().into());
        }
    }
    ensure!(legs.len() + added.len() <= MAX_LEGS, too_many());
    Ok(legs.into_iter().map(Value::Object).chain(added).collect())
}

/// The items of a list, which may come from an expression.
fn items(list: &Value, scope: Scope) -> Vec<Value> {
    let lists = scope.expand(list).into_iter().map(|list| match list {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        other => vec![other],
    });
    lists.flatten().collect()
}

fn has_all(leg: &Leg, wanted: &Leg) -> bool {
    wanted.iter().all(|(key, wanted)| match (get(leg, key), wanted) {
        (Some(Value::Object(inner)), Value::Object(wanted)) => has_all(inner, wanted),
        (found, _) => found == Some(wanted) && !is_open(wanted),
    })
}
