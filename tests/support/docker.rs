//! The Docker engine, through its own command.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener, TcpStream},
    process::{Child, Command},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use super::{eventually, runner_image, testbed::run};

/// Returns the output of a command that must succeed.
pub fn docker(arguments: &[&str]) -> String {
    run(Command::new("docker").args(arguments))
}

/// Points a dispatcher at the engine that the command uses.
pub fn docker_env() -> Vec<(String, String)> {
    let host = docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
    vec![("DOCKER_HOST".into(), host.trim().into())]
}

/// A real registry on loopback that demands a login.
pub struct Registry {
    pub address: SocketAddr,
    process: Child,
    directory: TempDir,
}

impl Registry {
    pub const USER: &str = "builder";
    pub const PASSWORD: &str = "open #sesame";
    const BCRYPT: &str = "$2b$04$lTADmU6JAwMo0FMAK0bvQeOleTT.TGE18BkITVlAxhGRju.jI62eO";

    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let path = |name| directory.path().join(name);
        let settings = json!({
            "version": "0.1",
            "http": { "addr": address },
            "storage": { "filesystem": { "rootdirectory": path("data") } },
            "auth": { "htpasswd": { "realm": "test", "path": path("htpasswd") } },
        });
        let login = BASE64_STANDARD.encode(format!("{}:{}", Self::USER, Self::PASSWORD));
        let logins = json!({ "auths": { address.to_string(): { "auth": login } } });
        fs::write(path("registry.yml"), settings.to_string()).unwrap();
        fs::write(path("htpasswd"), format!("{}:{}\n", Self::USER, Self::BCRYPT)).unwrap();
        fs::write(path("config.json"), logins.to_string()).unwrap();
        let log = File::create(path("log")).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(path("registry.yml")).stdout(log.try_clone().unwrap()).stderr(log);
        let registry = Self { address, process: command.spawn().expect("docker-registry starts"), directory };
        eventually("the registry listens", async || TcpStream::connect(address).is_ok()).await;
        registry
    }

    /// Publishes the test image as `name`, with `EDITION` in its environment. The engine keeps no copy.
    pub fn publish(&self, name: &str, edition: &str) -> String {
        let image = format!("{}/{name}", self.address);
        let container = docker(&["create", runner_image()]);
        docker(&[
            "commit",
            "--change",
            &format!("ENV EDITION={edition}"),
            container.trim(),
            &format!("{image}-new"),
        ]);
        docker(&["rm", container.trim()]);
        // An older edition that the engine has pulled must keep its name.
        let kept = docker(&["images", "--quiet", &image]);
        docker(&["tag", &format!("{image}-new"), &image]);
        run(Command::new("docker")
            .envs(docker_env())
            .arg("--config")
            .arg(self.directory.path())
            .args(["push", &image]));
        match kept.trim() {
            "" => docker(&["rmi", &image]),
            kept => docker(&["tag", kept, &image]),
        };
        docker(&["rmi", &format!("{image}-new")]);
        image
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let pulled = docker(&["images", "--quiet", &format!("{}/*", self.address)]);
        let _ = Command::new("docker").args(["rmi", "--force"]).args(pulled.lines()).output();
    }
}
