//! A pool's `choices`, and the ways to pick from them.

use super::{Error, table::Table};
use crate::model::{Label, LabelPattern, Pool};

/// In all pools together. Each shape is built and rendered when the config loads.
pub(super) const MAX_SHAPES: usize = 2000;

/// One label of a group, and the keys that it sets.
pub(super) struct Choice<'a> {
    pub label: Label,
    pub is_default: bool,
    pub max: Option<usize>,
    pub keys: Table<'a>,
}

/// Reads one group of `pool`. `taken` holds the labels that the pool has already.
pub(super) fn read_group<'a>(
    group: Table<'a>,
    pool: &Table,
    taken: &mut Vec<Label>,
) -> Result<Vec<Choice<'a>>, Error> {
    let mut choices: Vec<Choice> = Vec::new();
    for (text, mut keys) in group.into_tables()? {
        let label = match LabelPattern::try_from(text).map_err(|problem| keys.error("", problem))? {
            LabelPattern::Exact(label) if !taken.contains(&label) => label,
            LabelPattern::Exact(label) => return Err(keys.error("", format!("the pool has `{label}` twice"))),
            pattern => return Err(keys.error("", format!("`{pattern}` cannot be a choice, as it has a `*`"))),
        };
        let (is_default, max) = (keys.value("default")?.unwrap_or(false), keys.value("max")?);
        if let Some(other) = choices.iter().find(|other| is_default && other.is_default) {
            return Err(keys.error("default", format!("`{}` is this group's default already", other.label)));
        }
        if let Some(key) = keys.entries.keys().find(|key| pool.was_asked_for(key.get_ref())) {
            let error = keys.error(key.get_ref(), format!("a choice cannot set `{key}`"));
            return Err(error.with_fix("move it to the pool's own table"));
        }
        if taken.len() > Pool::MAX_LABELS + MAX_SHAPES {
            return Err(keys.error("", format!("the pool has more than the limit of {MAX_SHAPES} choices")));
        }
        taken.push(label.clone());
        choices.push(Choice { label, is_default, max, keys });
    }
    Ok(choices)
}

/// Every way to pick one choice from each group, or none from a group that has no default.
/// Nothing, if there are more than `limit` ways.
pub(super) fn ways_to_pick<'g, 'a>(
    groups: impl Iterator<Item = &'g [Choice<'a>]>,
    limit: usize,
) -> Option<Vec<Vec<&'g Choice<'a>>>> {
    let mut ways = vec![Vec::new()];
    for group in groups {
        let no_pick = (!group.iter().any(|choice| choice.is_default)).then_some(None);
        let picks: Vec<Option<&Choice>> = no_pick.into_iter().chain(group.iter().map(Some)).collect();
        let extended =
            ways.iter().flat_map(|way| picks.iter().map(|pick| way.iter().copied().chain(*pick).collect()));
        ways = extended.take(limit + 1).collect();
    }
    (ways.len() <= limit).then_some(ways)
}
