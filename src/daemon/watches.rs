//! Keeps the watches on GitHub and on each backend going.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Calls, News, Sender};
use crate::{
    backend::Backend,
    github::Source,
    model::{BackendKind, BackendReport, Wants},
};

/// A new watch begins with a listing, which repairs whatever the last one missed.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);

pub async fn github(source: Arc<dyn Source>, wants: watch::Receiver<Wants>, news: Sender) {
    match source.watch(&|report| drop(news.send(News::GitHub(report))), wants).await {}
}

pub async fn reloads(mut current: watch::Receiver<Calls>, news: Sender) {
    while current.changed().await.is_ok() {
        drop(news.send(News::Reload(current.borrow_and_update().clone())));
    }
}

pub async fn backend(kind: BackendKind, backend: Arc<dyn Backend>, news: Sender) {
    let retries = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_delay(Duration::from_secs(2))
        .without_max_times();
    let (mut pauses, mut last_trouble) = (retries.build(), String::new());
    loop {
        let has_listed = AtomicBool::new(false);
        let report = |report: BackendReport| {
            has_listed.fetch_or(matches!(report, BackendReport::Listing { .. }), Ordering::Relaxed);
            drop(news.send(News::Backend(kind, report)));
        };
        let ending = timeout(RELIST_INTERVAL, backend.watch(&report)).await;
        let has_listed = has_listed.into_inner();
        let trouble = match ending {
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) if !has_listed => format!("no listing within {RELIST_INTERVAL:?}"),
            Err(_) => {
                (pauses, last_trouble) = (retries.build(), String::new());
                continue;
            }
        };
        if trouble != last_trouble {
            tracing::warn!(backend = %kind, cause = trouble, "cannot watch the backend; trying on");
        }
        // A backend that lists but cannot stream is in effect polled, and still of use.
        if !has_listed {
            drop(news.send(News::BackendAway(kind, trouble.as_str().into())));
        }
        last_trouble = trouble;
        sleep(pauses.next().unwrap_or_default()).await;
    }
}
