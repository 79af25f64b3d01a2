//! Why a job is waiting.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::model::{BackendKind, Label, NoFit, Resource, RunnerId, ShapeName};

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// GitHub keeps the job back itself.
    Held,
    NoFit(NoFit),
    /// The job, or another in its scale set, may be a stranger's, and the pool has not said that this is fine.
    Exposed {
        pool: Arc<str>,
        to: &'static str,
    },
    /// The dispatcher has not read GitHub yet.
    FirstSweep,
    Draining,
    BackendAway {
        backend: BackendKind,
        trouble: Option<Arc<str>>,
    },
    PoolFull {
        pool: Arc<str>,
        max: usize,
    },
    ChoiceFull {
        pool: Arc<str>,
        pick: Label,
        max: usize,
    },
    RepositoryFull {
        repository: Arc<str>,
        max: usize,
    },
    /// Too little is left of a resource of `[limits]`.
    LimitReached(Resource),
    /// What is left of it is other pools' reserve.
    Reserved(Resource),
    /// What is left of it is being saved up for a job that comes first.
    InLine(Resource),
    BackOff {
        shape: ShapeName,
        delay: Duration,
        failure: Arc<str>,
    },
    RateLimit {
        refused_until: Option<Timestamp>,
    },
    /// This plan launches a runner for it.
    Launching,
    /// A runner that fits is on its way.
    Runner(RunnerId, Progress),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Launching,
    /// Waiting for room, for the backend's own reason.
    Pending(Option<String>),
    Starting(Option<String>),
    Booting,
    Idle,
    /// It has probably taken the job, and GitHub has yet to say so.
    Unconfirmed,
}

impl Reason {
    /// The resource of `[limits]` that is lacking, if that is the reason.
    pub fn limit(&self) -> Option<Resource> {
        match self {
            Self::LimitReached(resource) | Self::Reserved(resource) | Self::InLine(resource) => {
                Some(*resource)
            }
            _ => None,
        }
    }

    /// Whether it is one of the operator's bounds on how many run at once.
    pub fn is_cap(&self) -> bool {
        matches!(self, Self::PoolFull { .. } | Self::ChoiceFull { .. } | Self::RepositoryFull { .. })
            || self.limit().is_some()
    }

    /// Whether the wait is more than a runner's ordinary start, or GitHub's own affair.
    pub fn is_obstacle(&self) -> bool {
        match self {
            Self::Held | Self::FirstSweep | Self::Launching => false,
            Self::BackendAway { trouble, .. } => trouble.is_some(),
            Self::Runner(_, progress) => matches!(progress, Progress::Pending(Some(_))),
            _ => true,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held => f.write_str("GitHub holds it for an approval or a concurrency group"),
            Self::NoFit(no_fit) => no_fit.fmt(f),
            Self::Exposed { pool, to } => {
                write!(
                    f,
                    "a public repository's job could take its runner, and pool `{pool}` gives jobs {to} without `public = true`"
                )
            }
            Self::FirstSweep => f.write_str("the dispatcher is still reading GitHub for the first time"),
            Self::Draining => f.write_str("the dispatcher is draining"),
            Self::BackendAway { backend, trouble: None } => {
                write!(f, "the {backend} backend has not answered yet")
            }
            Self::BackendAway { backend, trouble: Some(trouble) } => {
                write!(f, "the {backend} backend is away: {trouble}")
            }
            Self::PoolFull { pool, max } => write!(f, "pool `{pool}` is at its `max` of {max}"),
            Self::ChoiceFull { pool, pick, max } => {
                write!(f, "`{pick}` of pool `{pool}` is at its `max` of {max}")
            }
            Self::RepositoryFull { repository, max } => {
                write!(f, "{repository} has as many runners as its limit of {max} allows")
            }
            Self::LimitReached(resource) => write!(f, "too little is left of `limits.{resource}`"),
            Self::Reserved(resource) => {
                write!(f, "what is left of `limits.{resource}` is reserved for other pools")
            }
            Self::InLine(resource) => {
                write!(f, "a job that comes first is waiting for what is left of `limits.{resource}`")
            }
            Self::BackOff { shape, delay, failure } => {
                write!(
                    f,
                    "runners of {shape} keep failing, so one is tried at a time, after {delay:?}: {failure}"
                )
            }
            Self::RateLimit { refused_until: Some(until) } => {
                write!(f, "GitHub's rate limit holds until {until:.0}")
            }
            Self::RateLimit { refused_until: None } => {
                f.write_str("GitHub's limit of registrations a minute is used up")
            }
            Self::Launching => f.write_str("a runner is being launched"),
            Self::Runner(runner, progress) => write!(f, "runner {runner} {progress}"),
        }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, detail) = match self {
            Self::Launching => ("is being launched", &None),
            Self::Pending(reason) => ("is waiting for room", reason),
            Self::Starting(detail) => ("is starting", detail),
            Self::Booting => ("is booting", &None),
            Self::Idle => ("is online, and GitHub has yet to hand it the job", &None),
            Self::Unconfirmed => ("may have taken it, and GitHub has yet to say", &None),
        };
        f.write_str(state)?;
        detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}
