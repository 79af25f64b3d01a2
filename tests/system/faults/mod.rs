//! The promises on real systems that break, and the limits on what comes from outside.

mod fuzz;
mod kills;
mod limits;
mod nomad;
mod outages;
mod relay;
mod workflows;

use std::{str::FromStr, time::Instant};

use gha_dispatcher::model::JIT_CONFIG_VARIABLE;

use crate::{
    contract::{ORPHANS_ARE_GONE, Subject, Trial},
    support::eventually,
};

const POOL_SECRET: &str = "a-secret-for-the-pool";

/// The environment's value of `name`, by which a run by hand is made longer.
fn setting<T: FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} is not a number"));
    std::env::var(name).map_or(default, parse)
}

/// Prints how long a recovery took, for docs/speed.md.
async fn timed<T>(what: &str, recovery: impl Future<Output = T>) -> T {
    let begun = Instant::now();
    let outcome = recovery.await;
    println!("{what} after {:.1?}", begun.elapsed());
    outcome
}

async fn trial<S: Subject>() -> Trial<S> {
    trial_on(S::new().await).await
}

/// Its runners get a secret, and its daemon logs all that it can.
async fn trial_on<S: Subject>(subject: S) -> Trial<S> {
    Trial::new(subject).await.pool("env.SECRET.env = 'SECRET'").env("SECRET", POOL_SECRET)
}

/// Waits until `jobs` have succeeded and nothing is left. No job was killed, and no error gave a secret away.
async fn ends_clean(trial: &mut Trial<impl Subject>, jobs: usize) {
    let github = trial.github.clone();
    eventually("every job has ended", async || github.counts().finished >= jobs).await;
    assert_eq!((github.counts().succeeded, github.counts().killed), (jobs, 0));
    trial.leaves_nothing().await;
    assert_logs_no_secret(trial);
}

fn assert_logs_no_secret(trial: &mut Trial<impl Subject>) {
    let reports = trial.github.inspect(|state| state.reports().to_vec());
    let credentials = reports.iter().map(|report| report.env[JIT_CONFIG_VARIABLE].clone());
    let tokens = trial.subject.env().into_iter().filter(|(name, _)| name.ends_with("_TOKEN"));
    let ours = tokens.map(|(_, token)| token).chain([trial.github.token(), POOL_SECRET.into()]);
    let log = trial.dispatcher().log();
    for secret in credentials.chain(ours) {
        assert!(!log.contains(&secret), "the log has {secret}");
    }
}
