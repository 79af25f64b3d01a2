//! Pulling from a real registry.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use crate::{
    contract::{Docker, Trial},
    support::{Registry, docker, throughout},
};

async fn trial(image: &str, password: &str) -> Trial<Docker> {
    let login = format!(r#"{{ username = {:?}, password = {{ env = "PASSWORD" }} }}"#, Registry::USER);
    Trial::new(Docker)
        .await
        .env("PASSWORD", password)
        .pool(&format!("image = {image:?}\nregistry_auth = {login}"))
}

#[tokio::test]
#[ignore = "needs Docker and a registry"]
async fn a_private_image_needs_its_password_and_the_runner_never_sees_it() {
    let registry = Registry::start().await;
    let image = registry.publish("runner:2", "first");
    let line =
        trial(&image, "wrong password").await.start().fails_with(&format!("cannot pull {image}")).await;
    assert!(line.contains("unauthorized"), "{line}");

    let mut trial = trial(&image, Registry::PASSWORD).await.start();
    let env = trial.output("env").await;
    assert!(env.contains("EDITION=first"), "{env}");
    assert!(!env.contains(Registry::PASSWORD) && !trial.dispatcher().log().contains(Registry::PASSWORD));
}

#[tokio::test]
#[ignore = "needs Docker and a registry"]
async fn each_pull_policy_gets_the_edition_that_it_asks_for() {
    let registry = Registry::start().await;
    let image = registry.publish("runner:latest", "first");
    let start = async |keys: &str| trial(&image, Registry::PASSWORD).await.pool(keys).start();
    let edition = async |trial: &Trial<Docker>| trial.output("printf %s $EDITION").await;

    start(r#"pull = "never""#).await.fails_with(&format!("the host has no image {image}")).await;
    let if_missing = start(r#"pull = "if-missing""#).await;
    assert_eq!(edition(&if_missing).await, "first");
    registry.publish("runner:latest", "second");
    assert_eq!(edition(&if_missing).await, "first");
    let unset = start("").await;
    assert_eq!(edition(&unset).await, "second");
    registry.publish("runner:latest", "third");
    assert_eq!(edition(&unset).await, "second");
    assert_eq!(edition(&start(r#"pull = "always""#).await).await, "third");
    // A refresh that fails costs no job.
    assert_eq!(edition(&trial(&image, "wrong password").await.start()).await, "third");
}

#[tokio::test]
#[ignore = "needs Docker and a registry"]
async fn a_slow_pull_is_a_reason_to_wait_and_no_orphan() {
    let registry = Registry::start().await;
    registry.publish("runner:2", "slow");
    let (relay, open) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), CancellationToken::new());
    let image = format!("{}/runner:2", relay.local_addr().unwrap());
    let (opened, address) = (open.clone(), registry.address);
    tokio::spawn(async move {
        opened.cancelled().await;
        while let Ok((mut engine, _)) = relay.accept().await {
            let mut registry = TcpStream::connect(address).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut engine, &mut registry).await });
        }
    });

    let mut trial = trial(&image, Registry::PASSWORD).await.start();
    trial.queue(trial.job("build"));
    trial.dispatcher().logs(&[&format!("pulling {image}")]).await;
    let runner = trial.github.registrations().remove(0).name;
    throughout(Duration::from_secs(8), async || assert_eq!(trial.github.registrations()[0].name, runner))
        .await;
    open.cancel();
    assert_eq!(trial.succeeds("build").await.runner_name, Some(runner));
    trial.leaves_nothing().await;
    docker(&["rmi", &image]);
}
