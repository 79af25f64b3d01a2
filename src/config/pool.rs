//! `[pools.NAME]`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    Error, GitHub, Watch,
    choices::{MAX_SHAPES, read_group, ways_to_pick},
    lane, layer,
    names::is_plain,
    shape::{self, Backends},
    table::Table,
    warm,
};
use crate::model::{self, ChoiceGroup, Fallback, Label, LabelPattern, Pool, Shape, ShapeName, Size};

#[derive(Deserialize)]
#[serde(default)]
struct Keys {
    labels: Vec<LabelPattern>,
    require: Vec<LabelPattern>,
    max: usize,
    #[serde(deserialize_with = "model::duration")]
    start_timeout: Duration,
    #[serde(deserialize_with = "model::duration")]
    idle_timeout: Duration,
    public: bool,
    ahead: bool,
    priority: i32,
    reserve: usize,
    fallback: Option<Arc<str>>,
    #[serde(deserialize_with = "model::duration")]
    fallback_after: Duration,
    #[serde(deserialize_with = "model::duration")]
    fallback_for: Duration,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            labels: Vec::new(),
            require: Vec::new(),
            max: 50,
            start_timeout: Duration::from_secs(600),
            idle_timeout: Duration::from_secs(30),
            public: false,
            ahead: false,
            priority: 0,
            reserve: 0,
            fallback: None,
            fallback_after: Duration::from_secs(60),
            fallback_for: Duration::from_secs(300),
        }
    }
}

pub(super) fn read_all(pools: Table, backends: Backends, github: &GitHub) -> Result<Vec<Pool>, Error> {
    let (mut all, mut room) = (Vec::new(), MAX_SHAPES);
    for (name, mut table) in pools.into_tables()? {
        let mut pool = read(name.into(), &mut table, backends, &mut room)?;
        if github.watch == Watch::ScaleSet {
            lane::assign(&mut pool, &table, github, &all)?;
            if pool.ahead {
                let problem =
                    "a scale set tells only of its own jobs, so `ahead` cannot follow a run's stages";
                let fix = r#"remove it, or set watch = "poll" in [github]"#;
                return Err(table.error("ahead", problem).with_fix(fix));
            }
        }
        all.push(pool);
    }
    Ok(all)
}

fn read(name: Arc<str>, table: &mut Table, backends: Backends, room: &mut usize) -> Result<Pool, Error> {
    if !(1..=63).contains(&name.len()) || !is_plain(&name) {
        let error = table.error("", format!("{name:?} cannot name a pool"));
        return Err(error.with_fix("use up to 63 letters, digits, dashes, underscores and dots"));
    }
    let (keys, warm): (Keys, _) = (table.fields()?, warm::read(table)?);
    let Keys { labels, require, max, start_timeout, idle_timeout, public, priority, .. } = keys;
    if start_timeout.is_zero() {
        return Err(table.error("start_timeout", "no runner can start in no time"));
    }

    let mut taken: Vec<Label> =
        labels.iter().chain(&require).filter_map(LabelPattern::exact).cloned().collect();
    let carried = taken.len();
    let groups = table.table("choices")?.map(Table::into_tables).transpose()?.unwrap_or_default();
    if carried + groups.len() > Pool::MAX_LABELS {
        return Err(table.error("labels", "GitHub allows a runner at most 100 labels"));
    }
    let groups = groups
        .into_iter()
        .map(|(name, group)| Ok((name, read_group(group, table, &mut taken)?)))
        .collect::<Result<Vec<_>, Error>>()?;

    let ways = ways_to_pick(groups.iter().map(|(_, choices)| &choices[..]), *room).ok_or_else(|| {
        let error =
            table.error("choices", format!("the pools have more than the limit of {MAX_SHAPES} shapes"));
        error.with_fix(
            "a pool has one shape for each way to pick from its groups: use fewer groups or choices",
        )
    })?;
    *room -= ways.len();
    let mut shapes = BTreeMap::new();
    for picked in ways {
        let name = ShapeName {
            pool: name.clone(),
            picks: picked.iter().map(|choice| choice.label.clone()).collect(),
        };
        let keys = layer::combine(table, &picked.iter().map(|choice| &choice.keys).collect::<Vec<_>>())?;
        let shape: Shape = shape::read(name, keys, backends)?;
        shapes.insert(shape.name.picks.clone(), Arc::new(shape));
    }
    // After the shapes, which report a misspelt `labels` as such.
    if labels.is_empty() {
        let error = table.error("labels", format!("the pool `{name}` has no labels"));
        return Err(
            error.with_fix(r#"list those that jobs ask for in `runs-on`, as in labels = ["self-hosted"]"#)
        );
    }

    let choices = groups.iter().map(|(name, choices)| ChoiceGroup {
        name: name.clone(),
        labels: choices.iter().map(|choice| choice.label.clone()).collect(),
        default: choices.iter().find(|choice| choice.is_default).map(|choice| choice.label.clone()),
    });
    let all_choices = groups.iter().flat_map(|(_, choices)| choices);
    let largest = shapes.values().map(|shape| shape.size).fold(Size::default(), Size::max);
    let pool = Pool {
        name,
        labels,
        require,
        choices: choices.collect(),
        max,
        caps: all_choices.filter_map(|choice| Some((choice.label.clone(), choice.max?))).collect(),
        reserve: largest * keys.reserve,
        priority,
        warm,
        ahead: keys.ahead,
        fallback: keys.fallback.map(|pool| Fallback {
            pool,
            after: keys.fallback_after,
            retry_after: keys.fallback_for,
        }),
        start_timeout,
        idle_timeout,
        public,
        lane: None,
        shapes,
    };
    check_sharing(&pool, keys.reserve, table)?;
    Ok(pool)
}

/// Refuses the keys for sharing a cluster that could have no effect as they stand.
fn check_sharing(pool: &Pool, reserve: usize, table: &Table) -> Result<(), Error> {
    let is_idle = |key| pool.fallback.is_none() && table.origins().contains_key(key);
    let problems = [
        ("reserve", reserve > pool.max, "the reserve is more than the pool's `max`"),
        ("fallback_after", is_idle("fallback_after"), "the pool has no `fallback`"),
        ("fallback_for", is_idle("fallback_for"), "the pool has no `fallback`"),
        (
            "warm",
            !pool.warm.is_off() && pool.usual_fit().is_none(),
            "a warm runner has no value for a `*` label, and so could take none of this pool's jobs",
        ),
    ];
    problems
        .into_iter()
        .find(|(_, applies, _)| *applies)
        .map_or(Ok(()), |(key, _, problem)| Err(table.error(key, problem)))
}
