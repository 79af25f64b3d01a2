//! Gets images, as their pull policy says.

use std::{collections::BTreeMap, pin::pin, sync::Mutex, time::Duration};

use anyhow::{Context as _, Result, bail};
use bollard::{
    Docker,
    auth::DockerCredentials,
    errors::Error,
    query_parameters::{CreateImageOptions, InspectImageOptions},
};
use futures::TryStreamExt;
use serde_json::json;
use tokio::time::Instant;

use super::{engine::optional, lock};
use crate::model::Pull;

/// GitHub turns old runners away, so `latest` must follow the registry. Asking for every runner would
/// slow each start, and run into the registry's rate limit.
const LATEST_LASTS: Duration = Duration::from_secs(300);

#[derive(PartialEq)]
pub struct Image {
    pub name: String,
    pub pull: Option<Pull>,
    pub credentials: Option<DockerCredentials>,
    /// As in `linux/arm64`. Empty for the host's own.
    pub platform: String,
}

/// When we last asked for each image.
#[derive(Default)]
pub struct Images(Mutex<BTreeMap<String, Instant>>);

impl Images {
    /// `announce` is called if this is going to take a pull.
    pub async fn provide(&self, docker: &Docker, image: &Image, announce: impl FnOnce()) -> Result<()> {
        let name = &image.name;
        // containerd's image store holds several platforms under one name, and shows the host's unless
        // asked. Engines before API 1.49 pass over the question, so the answer is compared as well.
        let platform = image.platform.split_once('/');
        let platform = platform.map(|(os, arch)| json!({ "os": os, "architecture": arch }).to_string());
        let options = InspectImageOptions { platform, ..Default::default() };
        let local = optional(docker.inspect_image(name, Some(options)).await)?;
        let architecture = local.map(|local| local.architecture.unwrap_or_default());
        let is_here =
            architecture.is_some_and(|found| image.platform.is_empty() || image.platform.ends_with(&found));
        let is_due = image.pull.is_none() && image.tag() == Some("latest") && self.is_due(name);
        match (image.pull, is_here) {
            (Some(Pull::Never), false) => bail!("the host has no image {name}, and `pull` is \"never\""),
            (Some(Pull::Always), _) | (_, false) => {
                announce();
                image.pull(docker).await.with_context(|| format!("cannot pull {name}"))
            }
            (_, true) if is_due => {
                announce();
                if let Err(error) = image.pull(docker).await {
                    tracing::warn!(image = name, %error, "cannot refresh an image, so the host's copy is used");
                }
                Ok(())
            }
            (_, true) => Ok(()),
        }
    }

    fn is_due(&self, name: &str) -> bool {
        let mut asked = lock(&self.0);
        let is_due = asked.get(name).is_none_or(|last| last.elapsed() > LATEST_LASTS);
        if is_due {
            asked.insert(name.into(), Instant::now());
        }
        is_due
    }
}

impl Image {
    /// None for an image that is pinned by its digest.
    fn tag(&self) -> Option<&str> {
        // A colon before the last slash is that of a registry's port.
        let last = self.name.rsplit('/').next()?;
        (!last.contains('@')).then(|| last.split_once(':').map_or("latest", |(_, tag)| tag))
    }

    async fn pull(&self, docker: &Docker) -> Result<(), Error> {
        let options = CreateImageOptions {
            from_image: Some(self.name.clone()),
            // Without a tag, Docker pulls every tag there is.
            tag: self.tag().map(Into::into),
            platform: self.platform.clone(),
            ..Default::default()
        };
        let mut progress = pin!(docker.create_image(Some(options), None, self.credentials.clone()));
        while progress.try_next().await?.is_some() {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_no_tag() {
        for (name, tag) in [
            ("registry.example:5000/runner", Some("latest")),
            ("registry.example:5000/runner:2", Some("2")),
            ("runner", Some("latest")),
            ("runner:2@sha256:0123", None),
        ] {
            let image = Image { name: name.into(), pull: None, credentials: None, platform: String::new() };
            assert_eq!(image.tag(), tag, "{name}");
        }
    }
}
