//! Everything that outlives a daemon.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use gha_dispatcher::sim::{GitHub, Webhook};
use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, sleep},
};
use tracing::{info, subscriber::DefaultGuard};

use super::{
    cluster::Cluster,
    copy::{Copy, Deployment},
    fault::Fault,
    referee::{Referee, WEBHOOK_SECRET},
    scenario::{Run, Scenario, Sequel},
};

pub const REPOSITORY: &str = "acme/app";

pub struct World {
    pub scenario: Scenario,
    pub github: GitHub,
    pub cluster: Cluster,
    pub referee: Arc<Referee>,
    /// The copy of our deployment that a supervisor keeps running.
    first_copy: Mutex<Option<Arc<Copy>>>,
    in_force: Mutex<Vec<Fault>>,
    /// When the last fault ended, or will have had its last effect.
    calm: Mutex<Instant>,
    random: Mutex<Rng>,
}

/// A world with a thread's log and a paused clock to itself.
pub struct Simulation {
    pub world: Arc<World>,
    pub runtime: Runtime,
    _log: DefaultGuard,
}

impl Simulation {
    /// Nothing happens in it yet, and no daemon runs.
    pub fn new(scenario: Scenario) -> Self {
        // The daemon names its runners by this thread's generator.
        fastrand::seed(scenario.seed);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let world = runtime.block_on(async {
            let github = GitHub::in_memory(scenario.github.clone());
            World {
                referee: Arc::new(Referee::new(&scenario, &github)),
                random: Rng::with_seed(!scenario.seed).into(),
                scenario,
                github,
                cluster: Cluster::default(),
                first_copy: None.into(),
                in_force: Vec::new().into(),
                calm: Instant::now().into(),
            }
        });
        Self { _log: world.referee.read_log(), world: Arc::new(world), runtime }
    }

    /// Runs `test`, and fails if it breaks a promise on the way.
    pub fn test(scenario: Scenario, test: impl AsyncFnOnce(&Arc<World>)) {
        let simulation = Self::new(scenario);
        simulation.runtime.block_on(test(&simulation.world));
        assert_eq!(simulation.world.referee.verdict(), Ok(()));
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.world.referee.log());
        }
        // A copy refers back to its world.
        self.world.first_copy.lock().unwrap().take();
    }
}

impl World {
    pub fn start_daemon(self: &Arc<Self>) {
        *self.first_copy.lock().unwrap() = Some(Copy::start(self, Deployment::Ours));
    }

    /// Sends GitHub's deliveries to whichever copy is first at the time.
    pub fn add_webhook(self: &Arc<Self>) {
        let webhook = Webhook::new("http://dispatcher.invalid/webhook", WEBHOOK_SECRET);
        let (world, mut deliveries) = (self.clone(), self.github.webhook_in_memory(REPOSITORY, webhook));
        tokio::spawn(async move {
            while let Some(delivery) = deliveries.recv().await {
                tokio::spawn(world.first_copy().receive(delivery));
            }
        });
    }

    pub fn first_copy(&self) -> Arc<Copy> {
        self.first_copy.lock().unwrap().clone().expect("a daemon has been started")
    }

    /// Starts a successor to `ended`, unless another fault has done so.
    pub fn replace(self: &Arc<Self>, ended: &Arc<Copy>) {
        if Arc::ptr_eq(&self.first_copy(), ended) {
            self.start_daemon();
        }
    }

    pub async fn play(self: Arc<Self>, Run { at, workflow, sequel }: Run) {
        sleep(at).await;
        let run = self.github.queue(REPOSITORY, workflow);
        let Some((later, sequel)) = sequel else { return };
        sleep(later).await;
        info!(run, ?sequel, "WORLD");
        match sequel {
            Sequel::Approve => self.github.approve(run),
            Sequel::Cancel => self.github.cancel(run),
            Sequel::Rerun => self.github.rerun(run),
        }
    }

    pub fn begin(&self, fault: Fault) {
        info!("FAULT {fault:?} begins");
        self.in_force.lock().unwrap().push(fault);
    }

    pub fn end(&self, fault: Fault) {
        info!("FAULT {fault:?} ends");
        let mut in_force = self.in_force.lock().unwrap();
        let index = in_force.iter().position(|other| *other == fault).expect("the fault has begun");
        in_force.remove(index);
        self.disturb(Duration::ZERO);
    }

    pub fn suffers(&self, fault: Fault) -> bool {
        self.in_force.lock().unwrap().contains(&fault)
    }

    /// Whether `fault` strikes this time. While in force, it does half of the time.
    pub fn strikes(&self, fault: Fault) -> bool {
        self.suffers(fault) && self.coin()
    }

    /// By how much `fault` holds something up this time.
    pub fn delay(&self, fault: Fault, longest: Duration) -> Duration {
        if !self.strikes(fault) {
            return Duration::ZERO;
        }
        let longest = if self.coin() { longest } else { longest / 10 };
        let delay = self.up_to(longest);
        self.disturb(delay);
        delay
    }

    pub fn disturb(&self, lasting: Duration) {
        let mut calm = self.calm.lock().unwrap();
        *calm = (Instant::now() + lasting).max(*calm);
    }

    /// Since when no fault has been at work, if none is.
    pub fn calm_since(&self) -> Option<Instant> {
        let calm = *self.calm.lock().unwrap();
        (self.in_force.lock().unwrap().is_empty() && calm <= Instant::now()).then_some(calm)
    }

    pub fn random<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.random.lock().unwrap())
    }

    pub fn coin(&self) -> bool {
        self.random(Rng::bool)
    }

    pub fn up_to(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.random(Rng::f64))
    }
}
