//! What `watch = "scale-set"` makes of a pool.

use std::sync::Arc;

use super::{Error, GitHub, table::Table};
use crate::model::{LabelPattern, Labels, Lane, Pool, short_hash};

/// Gives `pool` the lane of its scale set, or says why no scale set can express it.
pub(super) fn assign(pool: &mut Pool, table: &Table, github: &GitHub, others: &[Pool]) -> Result<(), Error> {
    let refuse = |key: &str, problem: String, fix: &str| {
        Err(table.error(key, problem).with_fix(format!(r#"{fix}, or set watch = "poll" in [github]"#)))
    };
    if let Some(pattern) = pool.labels.iter().find(|pattern| pattern.exact().is_none()) {
        let problem = format!("a scale set has fixed labels, so it cannot offer `{pattern}`");
        return refuse("labels", problem, "list each value");
    }
    if !pool.choices.is_empty() {
        let problem = "any runner of a scale set gets any of its jobs, so they cannot differ by `choices`";
        return refuse("choices", problem.into(), "make a pool of each choice");
    }
    if !pool.require.is_empty() {
        let problem =
            "a scale set cannot turn down a job that asks for only some of its labels, as `require` would";
        return refuse("require", problem.into(), "give the pool only labels that no other job asks for");
    }
    if pool.fallback.is_some() {
        let problem =
            "a job runs in the scale set that GitHub assigned it to, so it cannot go to a `fallback`";
        return refuse("fallback", problem.into(), "remove it");
    }
    if let Some(twin) = others.iter().find(|other| other.name.eq_ignore_ascii_case(&pool.name)) {
        let problem = format!(
            "the names of scale sets ignore case, so this pool's would clash with that of `{}`",
            twin.name
        );
        return refuse("", problem, "rename one of them");
    }

    // A set's name holds this key, so what goes into it can never change.
    let labels: Labels = pool.labels.iter().filter_map(LabelPattern::exact).cloned().collect();
    let group = github.runner_group.as_deref().unwrap_or("default").to_lowercase();
    let key = short_hash(&format!("{}\n{group}\n{labels}", pool.name));
    // A runner in another set is as outdated as one with another image.
    for shape in pool.shapes.values_mut().map(Arc::make_mut) {
        shape.revision = short_hash(&format!("{}\n{key}", shape.revision)).into();
    }
    pool.lane = Some(Lane { pool: pool.name.clone(), key: key.into() });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, model::Pools};

    fn pools(text: &str) -> Result<Pools, String> {
        let text = format!("github.url = 'https://github.com/acme'\n[nomad]\n[pools]\n{text}");
        let config = Config::parse(&text, "ci.toml".as_ref(), Default::default());
        config.map(|config| config.pools).map_err(|error| error.to_string())
    }

    #[test]
    fn what_a_scale_set_cannot_express_is_refused_with_the_reason() {
        for (text, reason) in [
            ("a.labels = ['a', 'run=*']", "cannot offer `run=*`"),
            ("a = { labels = ['a'], choices.size.big = {} }", "cannot differ by `choices`"),
            ("a = { labels = ['a'], require = ['b'] }", "as `require` would"),
            ("a = { labels = ['a'], fallback = 'b' }\nb.labels = ['a']", "cannot go to a `fallback`"),
            ("a.labels = ['a']\nA.labels = ['b']", "ignore case"),
        ] {
            let error = pools(text).unwrap_err();
            assert!(error.starts_with("ci.toml:") && error.contains(reason), "{error}");
        }
    }

    #[test]
    fn the_key_of_a_lane_never_changes() {
        let pools = pools("ci.labels = ['Linux', 'big']").unwrap();
        assert_eq!(pools.get("ci").unwrap().lane.as_ref().unwrap().label().as_str(), "@ci/8248fc3158");
    }

    #[test]
    fn a_job_in_a_lane_fits_only_that_lane_s_pool_and_runners() {
        let pools = pools("small.labels = ['ci']\nBig.labels = ['ci', 'big']").unwrap();
        let current = pools.get("Big").unwrap().lane.clone().unwrap();
        let former = Lane { key: "0123456789".into(), ..current.clone() };
        let asked = [&current, &former].map(|lane| Labels::from_iter(["ci".into(), lane.label()]));
        let [ours, theirs] = asked.each_ref().map(|asked| pools.fit(asked).unwrap());
        assert_eq!((&*ours.shape.name.pool, &*theirs.shape.name.pool), ("Big", "Big"));
        assert_eq!(
            [&ours, &theirs].map(|fit| asked.each_ref().map(|asked| fit.labels.serve(asked))),
            [[true, false], [false, true]]
        );
        assert_eq!(pools.get("Big").unwrap().usual_fit().unwrap().labels, ours.labels);
    }
}
