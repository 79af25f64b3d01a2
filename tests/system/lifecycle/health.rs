//! The listeners and the control socket. The process backend spares these tests a cluster.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use gha_dispatcher::{
    server::MAX_CONNECTIONS,
    sim::{Failure, GitHub, Route, Settings},
};
use reqwest::Method;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{command, ready};
use crate::support::{PATIENCE, REPOSITORY, Setup};

async fn github() -> GitHub {
    GitHub::start(Settings::default()).await.unwrap()
}

fn setup(github: &GitHub, keys: &str) -> Setup {
    let (url, user) = (github.url(REPOSITORY), nix::unistd::geteuid());
    let config = format!(
        "{keys}\ngithub = {{ url = '{url}', poll_interval = '200ms' }}\n\
         process = {{ user = {user}, directory = 'runners' }}\npools.ci = {{ labels = ['ci'], command = ['true'] }}"
    );
    Setup::new(&config).env("GITHUB_TOKEN", github.token())
}

async fn ask(method: Method, address: &str, path: &str) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let reply = client.request(method, format!("http://{address}{path}")).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

#[tokio::test]
async fn it_is_alive_at_once_and_ready_after_its_first_readings() {
    let github = github().await;
    github.fail(Failure::lasting(PATIENCE).on(Route::ListRuns));
    let dispatcher = setup(&github, "health_listen = '127.0.0.1:0'").start();
    dispatcher.logs(&["watching the backend"]).await;
    let addresses = [dispatcher.address("listen").await, dispatcher.address("health_listen").await];
    for address in &addresses {
        assert_eq!(ask(Method::GET, address, "/healthz").await, (200, "ok\n".into()));
        let not_ready = (503, "GitHub's jobs have not been read yet\n".into());
        assert_eq!(ask(Method::GET, address, "/readyz").await, not_ready);
        assert_eq!(ask(Method::PUT, address, "/drain").await.0, 404, "a port changes nothing");
    }
    assert_eq!(command(&dispatcher, &["health"]).await, Ok("ok\n".into()));
    assert!(command(&dispatcher, &["health", "--ready"]).await.unwrap_err().contains("not been read"));

    github.faults(|faults| *faults = Default::default());
    ready(&dispatcher).await;
    assert_eq!(ask(Method::GET, &addresses[1], "/readyz").await, (200, "ok\n".into()));
}

#[tokio::test]
async fn health_outlasts_a_bad_edit_of_the_config_but_not_the_daemon() {
    let github = github().await;
    let mut dispatcher = setup(&github, "").start();
    ready(&dispatcher).await;
    fs::write(dispatcher.setup.config_path(), "[broken").unwrap();
    assert!(command(&dispatcher, &["health"]).await.is_ok());
    dispatcher.kill();
    assert!(command(&dispatcher, &["health"]).await.unwrap_err().contains("runs no dispatcher"));
}

#[tokio::test]
async fn a_chosen_port_that_is_taken_is_an_error() {
    let (github, taken) = (github().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    for key in ["listen", "health_listen"] {
        let variable = format!("GHA_DISPATCHER__{}", key.to_uppercase());
        let mut dispatcher =
            setup(&github, "").env(&variable, taken.local_addr().unwrap().to_string()).start();
        assert_eq!(dispatcher.exit().await.code(), Some(1));
        dispatcher.logs(&["cannot listen on", &format!("`{key}`")]).await;
    }
}

#[tokio::test]
async fn two_daemons_share_the_default_port_and_a_host_and_a_command_reaches_only_its_own() {
    let (github, runtime) = (github().await, tempfile::tempdir().unwrap());
    let start = |keys| {
        let setup = setup(&github, keys).env("GHA_DISPATCHER__LISTEN", "");
        setup.env("GHA_DISPATCHER_RUNTIME_DIR", runtime.path().to_str().unwrap()).start()
    };
    let mut first = start("name = 'first'");
    ready(&first).await;
    let mut second = start("name = 'second'");
    ready(&second).await;
    second.logs(&["WARN", "the default port is taken"]).await;

    assert!(command(&second, &["drain"]).await.unwrap().ends_with("drained: no runner is left\n"));
    assert!(second.log().contains("draining") && !first.log().contains("draining"));
    assert!(second.terminate().await.success());
    assert!(command(&second, &["health"]).await.unwrap_err().contains("no dispatcher named `second`"));

    let sockets = runtime.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(sockets.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    first.restart();
    ready(&first).await;
    assert!(first.terminate().await.success());
    assert_eq!(sockets.read_dir().unwrap().count(), 0, "even the socket of the crash is gone");
}

#[tokio::test]
async fn no_socket_is_put_where_others_could_open_it() {
    let github = github().await;
    let setup = setup(&github, "");
    let sockets = setup.directory().join(format!("gha-dispatcher-{}", nix::unistd::geteuid()));
    fs::create_dir(&sockets).unwrap();
    fs::set_permissions(&sockets, fs::Permissions::from_mode(0o777)).unwrap();
    let dispatcher = setup.start();
    dispatcher.logs(&["no control socket", "only this user can enter"]).await;
    dispatcher.logs(&["watching the backend"]).await;
    assert_eq!(sockets.read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn silent_clients_hold_up_only_their_own_listener_and_not_for_ever() {
    let github = github().await;
    let dispatcher = setup(&github, "").start();
    let address = dispatcher.address("listen").await;
    let mut silent = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        silent.push(TcpStream::connect(&address).await.unwrap());
    }
    let mut one_more = Box::pin(ask(Method::GET, &address, "/healthz"));
    assert!(timeout(Duration::from_secs(1), &mut one_more).await.is_err());
    ready(&dispatcher).await;
    assert_eq!(timeout(PATIENCE, one_more).await.unwrap().0, 200);
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0, "it was closed");
}
