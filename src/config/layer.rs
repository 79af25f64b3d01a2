//! Lays choices over their pool. This happens on the TOML itself, so it is written once for every
//! key, and each value keeps its line.

use toml::de::{DeTable, DeValue};

use super::{Error, source::Source, table::Table};

/// The lists that grow. All others are replaced.
const APPENDED: [&str; 2] = ["mounts", "constraints"];

/// `pool` with each of `choices` laid over it.
pub(super) fn combine<'a>(pool: &Table<'a>, choices: &[&Table<'a>]) -> Result<Table<'a>, Error> {
    let mut chosen = DeTable::new();
    for choice in choices {
        merge(&mut chosen, choice.entries.clone(), &[], Some(pool.source))?;
    }
    let mut combined = pool.clone();
    merge(&mut combined.entries, chosen, &[], None)?;
    Ok(combined)
}

/// With `exclusive`, replacing a value is an error: neither of two groups outranks the other.
fn merge<'a>(
    under: &mut DeTable<'a>,
    over: DeTable<'a>,
    parents: &[&str],
    exclusive: Option<&Source>,
) -> Result<(), Error> {
    for (key, mut new) in over {
        let Some(old) = under.get_mut(&key) else {
            under.insert(key, new);
            continue;
        };
        let path = [parents, &[key.get_ref()]].concat();
        // Deeper tables are single values, such as one secret. Only `vars` nests freely.
        let nests = parents.is_empty() || path[0] == "vars";
        match (old.get_mut(), new.get_mut()) {
            (DeValue::Table(old), DeValue::Table(new)) if nests => {
                merge(old, std::mem::take(new), &path, exclusive)?;
            }
            (DeValue::Array(old), DeValue::Array(new))
                if parents.is_empty() && APPENDED.contains(&path[0]) =>
            {
                new.iter().for_each(|item| old.push(item.clone()));
            }
            _ => match exclusive {
                None => *old = new,
                Some(source) => {
                    let (key, other) = (path.join("."), source.place(&old.span()));
                    let problem = format!("two groups of choices set `{key}`; the other is at {other}");
                    let fix = "set it in one group only, or build it from one of each group's `vars`";
                    return Err(source.error(&new.span(), problem).with_fix(fix));
                }
            },
        }
    }
    Ok(())
}
