//! What system tests share.

#![allow(dead_code, unused_imports, reason = "the benchmarks use only a part")]

mod cluster;
mod dispatcher;
mod docker;
mod kubernetes;
mod namespace;
mod openapi;
mod scene;
mod testbed;
mod wait;

pub use cluster::{Api, Cluster};
pub use dispatcher::{BINARY, Dispatcher, Setup};
pub use docker::{Registry, docker, docker_env};
pub use kubernetes::KubeNamespace;
pub use namespace::{Namespace, POLICY};
pub use openapi::OpenApi;
pub use scene::{Driver, REPOSITORY, Scene, pool};
pub use testbed::runner_image;
pub use wait::{PATIENCE, eventually, eventually_some, throughout};
