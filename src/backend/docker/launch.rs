//! Carries out a plan. Docker has no scheduler, so the steps that take long run in a task of ours.
//!
//! The runner's own container starts last. A crash before that leaves parts that no runner uses,
//! which the next daemon sees as partial and removes.

use std::{pin::pin, sync::Arc};

use anyhow::{Context as _, Result, anyhow, ensure};
use bollard::{
    Docker, body_full,
    query_parameters::{CreateContainerOptions, UploadToContainerOptions},
};
use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{
    engine::optional,
    images::Images,
    plumbing::{Part, Plan},
    pulse, status,
};
use crate::{
    backend::last_words,
    model::{Delivery, Metadata, Phase},
};

/// What we know of a launch of our own, and Docker does not.
#[derive(Clone)]
pub struct Progress {
    pub metadata: Metadata,
    phase: watch::Receiver<Phase>,
    cancel: CancellationToken,
}

impl Progress {
    pub fn phase(&self) -> Phase {
        self.phase.borrow().clone()
    }

    /// Returns once the launch can create nothing more.
    pub async fn abandon(mut self) {
        self.cancel.cancel();
        while self.phase.changed().await.is_ok() {}
    }
}

pub struct Launch {
    docker: Docker,
    images: Arc<Images>,
    changed: Arc<Notify>,
    phase: watch::Sender<Phase>,
    pub cancel: CancellationToken,
    /// Cancelled once a container has been created.
    pub has_created: CancellationToken,
}

impl Launch {
    pub fn new(docker: Docker, images: Arc<Images>, changed: Arc<Notify>) -> Self {
        let phase = watch::Sender::new(Phase::Starting { detail: None });
        Self {
            docker,
            images,
            changed,
            phase,
            cancel: CancellationToken::new(),
            has_created: CancellationToken::new(),
        }
    }

    pub fn spawn(self, plan: Plan, metadata: Metadata, secrets: Vec<Delivery>) -> Progress {
        let progress = Progress { metadata, phase: self.phase.subscribe(), cancel: self.cancel.clone() };
        tokio::spawn(async move {
            let failure = |error| Phase::ended(last_words::of_error(&error, &secrets), None);
            self.enter(self.run_visibly(plan).await.unwrap_or_else(failure));
        });
        progress
    }

    /// As [`run`](Self::run), with a pulse for other copies to see.
    async fn run_visibly(&self, plan: Plan) -> Result<Phase> {
        let (stamp, over) = (plan.stamp.clone(), CancellationToken::new());
        let run = self.run(plan).inspect(|_| over.cancel());
        tokio::join!(run, pulse::send(&self.docker, &stamp, &over)).0
    }

    pub async fn run(&self, plan: Plan) -> Result<Phase> {
        let Plan { stamp, platform, images, existing_volumes, storage, base, shares_network, .. } = plan;
        for image in &images {
            let announce = || self.announce(format!("pulling {}", image.name));
            self.patiently(self.images.provide(&self.docker, image, announce)).await??;
        }
        self.enter(Phase::Starting { detail: None });
        for name in &existing_volumes {
            let found = optional(self.docker.inspect_volume(name).await)?;
            ensure!(found.is_some(), "the host has no volume `{name}`; make it with `docker volume create`");
        }

        let mut site = Site { launch: self, platform, files: String::new() };
        for name in &storage.volumes {
            let volume =
                self.docker.create_volume(stamp.volume(name)).await.context("cannot create a volume")?;
            if *name == storage.files_volume() {
                site.files = volume.mountpoint;
            }
        }
        if let Some(mut base) = base {
            site.create(&mut base).await?;
            if !storage.volumes.is_empty() {
                self.unpack(&base, storage.into_archive()?).await?;
            }
            if shares_network {
                site.start(&base).await?;
            }
        }

        for mut part in plan.init {
            self.announce(format!("running init `{}`", part.title));
            site.run(&mut part).await?;
            // The stream fails for an exit code as for a lost connection, so the container is asked.
            self.patiently(pin!(self.docker.wait_container(&part.name, None)).next()).await?;
            match status::ending(&self.docker, &part.name, &part.title).await? {
                Phase::Ended { exit_code: Some(0), .. } => {}
                failure => return Ok(failure),
            }
        }
        for mut part in plan.sidecars.into_iter().chain([plan.runner]) {
            site.run(&mut part).await?;
        }
        Ok(Phase::Running)
    }

    async fn unpack(&self, base: &Part, archive: Vec<u8>) -> Result<()> {
        let root = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let upload = self.docker.upload_to_container(&base.name, Some(root), body_full(archive.into()));
        upload.await.context("cannot fill the volumes")
    }

    /// Only waits are cut short. A call that creates must return, or what it made could be missed.
    async fn patiently<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        self.cancel.run_until_cancelled(wait).await.ok_or_else(|| anyhow!("it was stopped"))
    }

    fn announce(&self, detail: String) {
        self.enter(Phase::Starting { detail: Some(detail) });
    }

    fn enter(&self, phase: Phase) {
        if self.phase.send_replace(phase.clone()) != phase {
            self.changed.notify_waiters();
        }
    }
}

/// Where one launch's containers are made.
struct Site<'a> {
    launch: &'a Launch,
    platform: String,
    /// The place of the files' volume on the host.
    files: String,
}

impl Site<'_> {
    async fn run(&self, part: &mut Part) -> Result<()> {
        self.create(part).await?;
        self.start(part).await
    }

    async fn create(&self, part: &mut Part) -> Result<()> {
        let files: Vec<_> = part.files.iter().map(|file| file.mount(&self.files)).collect();
        part.host_config().mounts.get_or_insert_default().extend(files);
        let options =
            CreateContainerOptions { name: Some(part.name.clone()), platform: self.platform.clone() };
        let created = self.launch.docker.create_container(Some(options), std::mem::take(&mut part.body));
        created.await.with_context(|| format!("cannot create `{}`", part.title))?;
        self.launch.has_created.cancel();
        Ok(())
    }

    async fn start(&self, part: &Part) -> Result<()> {
        ensure!(!self.launch.cancel.is_cancelled(), "it was stopped");
        let started = self.launch.docker.start_container(&part.name, None);
        started.await.with_context(|| format!("cannot start `{}`", part.title))?;
        self.launch.changed.notify_waiters();
        Ok(())
    }
}
