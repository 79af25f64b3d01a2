//! What can go wrong.

use std::{sync::Arc, time::Duration};

use gha_dispatcher::sim::{Conduct, Resource, TokenKind, WebhookFaults};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    copy::{Copy, Deployment},
    scenario::Source,
    world::World,
};

const DELIVERY_DELAY: Duration = Duration::from_secs(10);

macro_rules! faults {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Fault {
            $($(#[$doc])* $name,)*
        }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

faults! {
    /// The daemon dies just before or after one of its writes, and is started again.
    Crash,
    /// The daemon is asked to stop, and is started again.
    Restart,
    /// The daemon gets no CPU, and then carries on with what it knew.
    Suspension,
    SecondCopy,
    /// The time of day here and at GitHub drift apart by up to a day, and back.
    ClockJump,

    GitHubAway,
    /// Half of the requests get a 502.
    GitHubErrors,
    /// Half of the requests take effect, and lose their reply.
    GitHubLostReplies,
    /// Requests and replies are slow, overtake each other, and may take effect after we gave up.
    GitHubDelays,
    /// Half of the reads repeat an earlier reply, so that news is taken back.
    GitHubOldReplies,
    GitHubStaleListings,
    /// Busy runners are listed as idle.
    StaleBusyFlags,
    Throttle,
    SpentQuota,
    /// Every request gets a 401.
    RefusedToken,
    /// Every request to the REST API gets a 404, as when the token loses its repository.
    LostAccess,
    /// Tokens end before the time that they state.
    ExpiredTokens,
    DroppedRegistrations,
    /// GitHub hands no job to any runner.
    HeldAssignments,

    /// Half of the webhook's deliveries are lost.
    LostDeliveries,
    /// Deliveries come late, twice and out of order.
    UnrulyDeliveries,

    EvictedSessions,
    DeletedScaleSet,
    /// A set's totals show no job.
    WrongTotals,
    /// A job is reported complete as soon as it starts.
    EarlyCompletions,
    LostCompletions,

    BackendAway,
    BackendErrors,
    BackendLostReplies,
    /// Calls are slow, and may take effect after we gave up.
    BackendDelays,
    BackendLostEvents,
    /// Events come late, twice and out of order.
    BackendUnrulyEvents,
    /// Listings show the workloads as they were when the fault began.
    BackendStaleListings,
    NoRoom,
    /// Only the runners of the small pool find no place.
    NoRoomInOnePool,

    /// Workloads are placed, and stay in their image pull.
    NeverStarts,
    NeverConnects,
    /// With exit code 0.
    ExitsWithoutJob,
    HangsAfterJob,
    RunnerDies,
    /// Someone removes a workload behind our back.
    WorkloadPurged,
    /// A node dies with its runners, and the backend takes a while to say so.
    LostNode,
    /// The backend loses touch with a node whose runners work on.
    CutOffNode,
}

impl Fault {
    pub fn can_strike(self, source: Source) -> bool {
        use Fault::*;
        match self {
            LostDeliveries | UnrulyDeliveries => source == Source::Webhook,
            EvictedSessions | DeletedScaleSet | WrongTotals | EarlyCompletions | LostCompletions => {
                source == Source::ScaleSet
            }
            GitHubOldReplies | GitHubStaleListings => source != Source::ScaleSet,
            _ => true,
        }
    }
}

/// A fault, and when it holds.
#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub fault: Fault,
    pub at: Duration,
    pub lasts: Duration,
}

impl Strike {
    /// Most faults only need to be in force: whatever they affect asks the world about them.
    pub async fn play(self, world: Arc<World>) {
        let Self { fault, at, lasts } = self;
        sleep(at).await;
        let end = Instant::now() + lasts;
        world.begin(fault);
        tune_github(&world);
        match fault {
            Fault::Crash => {
                let copy = world.first_copy();
                copy.link.light_fuse(world.random(|random| random.u32(..12)));
                let _ = timeout(lasts, copy.link.dead.cancelled()).await;
                copy.kill();
                sleep(world.up_to(Duration::from_secs(3))).await;
                world.replace(&copy);
            }
            Fault::Restart => {
                let copy = world.first_copy();
                copy.terminate().await;
                world.replace(&copy);
            }
            Fault::Suspension => {
                let copy = world.first_copy();
                copy.link.suspend_until(end);
                sleep_until(end).await;
            }
            Fault::SecondCopy => {
                let copy = Copy::start(&world, Deployment::Ours);
                sleep_until(end).await;
                if world.coin() { copy.kill() } else { copy.terminate().await }
            }
            Fault::LostNode | Fault::CutOffNode => world.cluster.lose_node(&world, fault, end).await,
            Fault::RunnerDies => world.cluster.kill_one(&world),
            Fault::WorkloadPurged => world.cluster.purge_one(&world),
            Fault::DroppedRegistrations => world.github.drop_idle_runners(),
            Fault::ExpiredTokens => {
                use TokenKind::*;
                [Installation, Registration, Admin, Queue]
                    .into_iter()
                    .for_each(|kind| world.github.expire_tokens(kind));
            }
            Fault::EvictedSessions => world.github.evict_sessions(),
            Fault::DeletedScaleSet => {
                let set = world.random(|random| random.choice(world.github.scale_sets()));
                set.into_iter().for_each(|set| world.github.delete_scale_set(set.id));
            }
            _ => {
                match fault {
                    Fault::Throttle => world.github.throttle(lasts),
                    Fault::SpentQuota => world.github.spend_quota(Resource::Core, 3, lasts),
                    Fault::BackendAway => world.cluster.break_watches(),
                    Fault::BackendStaleListings => world.cluster.freeze_listings(&world, end).await,
                    Fault::UnrulyDeliveries => world.disturb(lasts + 2 * DELIVERY_DELAY),
                    _ => {}
                }
                sleep_until(end).await;
            }
        }
        world.end(fault);
        tune_github(&world);
    }
}

/// Sets the simulated GitHub's own switches to the faults in force.
fn tune_github(world: &World) {
    let lag = |fault, seconds| Duration::from_secs(if world.suffers(fault) { seconds } else { 0 });
    world.github.faults(|faults| {
        faults.outage = world.suffers(Fault::GitHubAway);
        faults.hold_assignment = world.suffers(Fault::HeldAssignments);
        faults.stale_listings = lag(Fault::GitHubStaleListings, 15);
        faults.stale_busy = lag(Fault::StaleBusyFlags, 600);
        let chance = |fault| if world.suffers(fault) { 0.5 } else { 0.0 };
        faults.webhooks = WebhookFaults {
            loss: chance(Fault::LostDeliveries),
            repetition: chance(Fault::UnrulyDeliveries),
            repeat_after: DELIVERY_DELAY,
            jitter: lag(Fault::UnrulyDeliveries, DELIVERY_DELAY.as_secs()),
            ..WebhookFaults::default()
        };
        faults.scale_sets.zero_assigned = world.suffers(Fault::WrongTotals);
        faults.scale_sets.early_completions = world.suffers(Fault::EarlyCompletions);
        faults.scale_sets.completion_delay = lag(Fault::LostCompletions, u64::MAX);
    });
    let conducts = [
        (Fault::NeverConnects, Conduct::NeverConnects),
        (Fault::ExitsWithoutJob, Conduct::Exits(0)),
        (Fault::HangsAfterJob, Conduct::HangsAfterJob),
    ];
    let conduct = conducts.into_iter().find(|(fault, _)| world.suffers(*fault));
    world.github.configure(|settings| settings.runner.conduct = conduct.map_or(Conduct::Works, |(_, it)| it));
}
