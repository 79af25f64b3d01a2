//! Reads one job that an operator asks about.

use http::StatusCode;

use super::{
    client::{Client, Error},
    wire,
};
use crate::model::{Job, JobId, Owner};

pub async fn job(client: &Client, owner: &Owner, repository: &str, id: JobId) -> Result<Option<Job>, Error> {
    // The reply does not say who may see the repository, and nothing is launched from it.
    let repository = wire::Repository { id: None, full_name: repository.into(), private: false };
    let path = format!("/repos/{}/actions/jobs/{id}", repository.full_name);
    match client.get(&path).await {
        Ok(reply) => Ok(Some(reply.json::<wire::Job>()?.into_model(&repository, owner))),
        Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
        Err(error) => Err(error),
    }
}
