//! The state behind its lock, and the task that fires its timers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, watch};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::State;

pub struct Shared {
    state: Mutex<State>,
    changed: watch::Sender<()>,
    timer_moved: Notify,
    pub stopped: CancellationToken,
}

impl Shared {
    pub fn start(state: State) -> Arc<Self> {
        let shared = Arc::new(Self {
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
            timer_moved: Notify::new(),
            stopped: CancellationToken::new(),
        });
        tokio::spawn(shared.stopped.clone().run_until_cancelled_owned(shared.clone().fire_timers()));
        shared
    }

    pub fn read(&self) -> MutexGuard<'_, State> {
        // An assertion that fails inside a test's predicate leaves the state sound.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.read();
        let next_timer = state.next_timer();
        let result = change(&mut state);
        if state.next_timer() != next_timer {
            self.timer_moved.notify_one();
        }
        self.changed.send_replace(());
        result
    }

    /// Asks again after each change, until there is an answer.
    pub async fn wait_for<T>(&self, mut answer: impl FnMut(&State) -> Option<T>) -> T {
        let mut changes = self.changed.subscribe();
        loop {
            if let Some(answer) = answer(&self.read()) {
                return answer;
            }
            // `self` holds the sender, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    async fn fire_timers(self: Arc<Self>) {
        loop {
            let next = self.read().next_timer();
            match next {
                None => self.timer_moved.notified().await,
                Some(due) => tokio::select! {
                    biased;
                    () = sleep_until(due) => self.update(State::fire_due_timers),
                    () = self.timer_moved.notified() => {}
                },
            }
        }
    }
}

/// Changes the state when dropped, which is how a request notices that its client has gone.
pub struct OnDrop<'a, F: FnMut(&mut State)>(pub &'a Shared, pub F);

impl<F: FnMut(&mut State)> Drop for OnDrop<'_, F> {
    fn drop(&mut self) {
        self.0.update(&mut self.1);
    }
}
