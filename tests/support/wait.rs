//! Waiting for what other processes do.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Long enough for a loaded machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(100);

/// Returns once `holds` does. `what` completes "timed out waiting until".
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || holds().await.then_some(())).await;
}

/// Returns the first thing that `look` finds.
pub async fn eventually_some<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(PAUSE).await;
    }
}

/// Runs `check`, which asserts, again and again for `period`.
pub async fn throughout(period: Duration, mut check: impl AsyncFnMut()) {
    let end = Instant::now() + period;
    while Instant::now() < end {
        check().await;
        sleep(PAUSE).await;
    }
    check().await;
}
