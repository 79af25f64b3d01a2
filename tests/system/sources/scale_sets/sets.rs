//! Which sets are made, kept and deleted.

use gha_dispatcher::sim::{Failure, Job, Route};
use tokio::time::sleep;

use super::rig::{POOL, REPOSITORY, Rig, job, seconds};

const OTHER_POOL: &str = "other = { labels = ['other'], command = ['run'] }";

#[tokio::test(start_paused = true)]
async fn a_shutdown_frees_the_session_and_a_restart_reuses_the_set() {
    let rig = Rig::new();
    let first = rig.start("ci = { labels = ['ci', 'Linux'], command = ['run'] }").await;
    let set = rig.github.scale_sets().remove(0);
    assert_eq!((&set.labels[..], set.disable_update), (&["ci".into(), "linux".into()][..], true));
    first.terminate().await;
    assert!(!rig.github.inspect(|state| state.has_session(set.id)));

    rig.start("ci = { labels = ['linux', 'CI'], command = ['walk'], max = 7 }").await;
    let sets = rig.github.scale_sets();
    assert_eq!((sets.len(), sets[0].id, sets[0].capacity), (1, set.id, Some(7)));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_dropped_frees_its_session_and_a_standby_takes_none() {
    let rig = Rig::new();
    let source = rig.connect(&rig.config(POOL)).await.unwrap();
    sleep(seconds(60)).await;
    assert!(rig.github.scale_sets().is_empty());
    for _ in 0..2 {
        let has_session =
            |state: &gha_dispatcher::sim::State| state.scale_sets().any(|set| state.has_session(set.id));
        let listening = async {
            sleep(seconds(2)).await;
            assert!(rig.github.inspect(has_session));
        };
        tokio::select! {
            never = source.watch(&|_| {}, tokio::sync::watch::channel(Default::default()).1) => match never {},
            () = listening => {}
        }
        rig.within(1, "the session is closed", |state| !has_session(state)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_sets_of_others_are_never_touched() {
    let rig = Rig::new();
    let prefix = rig.config(POOL).owner.prefix().to_owned();
    for name in [
        "ci".into(),
        format!("{prefix}ci"),
        format!("{prefix}ci-0123456789-copy"),
        format!("x{prefix}ci-0123456789"),
    ] {
        rig.github.create_scale_set(REPOSITORY, &name, &["theirs"]);
    }
    let neighbour =
        Rig { name: "neighbour", github: rig.github.clone(), workloads: rig.workloads.clone(), ..rig };
    neighbour.start(POOL).await.terminate().await;
    let theirs = rig.set_names();

    rig.start(POOL).await.terminate().await;
    let copy = rig.start(OTHER_POOL).await;
    sleep(seconds(60)).await;
    assert!(rig.github.inspect(|state| state.scale_sets().take(5).all(|set| !state.has_session(set.id))));
    copy.terminate().await;
    let source = rig.connect(&rig.config(POOL)).await.unwrap();
    assert_eq!(source.dismantle().await.unwrap().removed.len(), 1);
    assert_eq!((theirs.len(), rig.set_names()), (5, theirs));
}

#[tokio::test(start_paused = true)]
async fn two_copies_of_one_deployment_share_a_set_and_lose_no_job() {
    let rig = Rig::new();
    tokio::join!(rig.start(POOL), rig.start(POOL));
    rig.queue(job("build").matrix(5));
    rig.succeed_within(15, 5).await;
    rig.ends_clean().await;
    assert_eq!(rig.set_names().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_pool_runs_what_was_assigned_under_its_old_name() {
    let rig = Rig::new();
    rig.start(POOL).await.terminate().await;
    let old = rig.github.scale_sets().remove(0);
    rig.queue(job("assigned").matrix(2));
    rig.start(&POOL.replacen("ci", "renamed", 1)).await;
    assert!(rig.github.registrations().iter().all(|runner| runner.scale_set == Some(old.id)));
    rig.succeed_within(10, 2).await;
    rig.ends_clean().await;
    assert_eq!(rig.github.counts().registered, 2);
    assert!(matches!(&rig.set_names()[..], [name] if name.contains("renamed")));
}

#[tokio::test(start_paused = true)]
async fn a_removed_pool_finishes_its_running_job_and_gives_the_waiting_one_back() {
    let rig = Rig::new();
    let first = rig.start(&format!("{POOL}\n{OTHER_POOL}")).await;
    rig.queue(job("long").endless());
    rig.within(5, "the job runs", |state| state.counts().running == 1).await;
    first.terminate().await;
    rig.queue(job("waiting"));

    rig.start(OTHER_POOL).await;
    let neighbour =
        Rig { name: "neighbour", github: rig.github.clone(), workloads: rig.workloads.clone(), ..rig };
    neighbour.start(POOL).await;
    rig.queue(Job::new("other", ["other"]));
    sleep(seconds(200)).await;
    assert_eq!(
        (rig.github.counts().succeeded, rig.github.counts().running, rig.set_names().len()),
        (1, 1, 3)
    );
    rig.finish("long");
    rig.succeed_within(60, 3).await;
    rig.ends_clean().await;
    assert_eq!(rig.set_names().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_set_that_cannot_be_made_holds_up_no_other() {
    let rig = Rig::new();
    rig.start(POOL).await.terminate().await;
    rig.github.fail(Failure::lasting(seconds(3600)).on(Route::CreateScaleSet).status(400));
    rig.start(&format!("{POOL}\n{OTHER_POOL}")).await;
    rig.github.faults(|faults| faults.hold_assignment = true);
    let run = rig.queue(job("build"));
    rig.within(1, "a runner is registered", |state| state.counts().registered == 1).await;
    rig.github.cancel(run);
    rig.ends_clean().await;
}

#[tokio::test(start_paused = true)]
async fn a_source_that_only_observes_makes_no_set_and_takes_no_session() {
    let rig = Rig::new();
    rig.start(POOL).await.terminate().await;
    let source = rig.connect(&rig.config(OTHER_POOL)).await.unwrap();
    source.observe_only();
    let (_wants, wanted) = tokio::sync::watch::channel(Default::default());
    let _ = tokio::time::timeout(seconds(60), source.watch(&|_| {}, wanted)).await;
    let changes =
        [Route::CreateScaleSet, Route::OpenSession, Route::DeleteScaleSet].map(|route| rig.requests(route));
    assert_eq!(changes, [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_organization_and_an_enterprise_are_served_in_the_named_group() {
    for scope in ["acme", "enterprises/enterprise"] {
        let rig = Rig { scope, keys: "runner_group = 'big iron'", ..Rig::new() };
        let error = rig.connect(&rig.config(POOL)).await.err().unwrap();
        assert!(error.to_string().ends_with("has no runner group `big iron`"), "{error}");

        let group = rig.github.runner_group("Big Iron", false);
        rig.start(POOL).await;
        rig.github.queue("acme/app", job("build"));
        rig.github.queue("acme/lib", job("build"));
        rig.succeed_within(6, 2).await;
        assert_eq!(rig.github.scale_sets()[0].group, group);
    }
}

#[tokio::test(start_paused = true)]
async fn a_credential_that_cannot_manage_runners_fails_the_start() {
    let rig = Rig::new();
    rig.github.fail(Failure::next(1).on(Route::CreateRegistrationToken).status(403));
    let error = format!("{:#}", rig.connect(&rig.config(POOL)).await.err().unwrap());
    assert!(error.contains("cannot manage the runners of") && error.contains("403"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn warm_runners_take_jobs_at_once_and_move_to_the_set_that_replaces_theirs() {
    let (rig, pool) = (Rig::new(), POOL.replace(" }", ", warm = 2 }"));
    let first = rig.start(&pool).await;
    sleep(seconds(10)).await;
    rig.queue(job("build"));
    assert_eq!(rig.github.counts().running, 1);
    sleep(seconds(60)).await;
    assert_eq!((rig.github.counts().registered, rig.github.counts().registrations), (3, 2));

    first.terminate().await;
    rig.start(&pool.replace("['ci']", "['new']")).await;
    sleep(seconds(60)).await;
    let sets = rig.github.scale_sets();
    let homes: Vec<_> = rig.github.registrations().iter().map(|runner| runner.scale_set).collect();
    assert_eq!((sets.len(), homes), (1, vec![Some(sets[0].id); 2]));
}
