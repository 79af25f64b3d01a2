use JobStatus::{Completed, Held, Queued, Running};
use serde_json::{Value, json};

use super::*;

/// A ledger for one job, and the status that the planner was last told.
struct Desk {
    ledger: Ledger,
    finished: Finished,
    owner: Owner,
    start: Instant,
    attempt: u32,
    shown: Option<JobStatus>,
}

impl Desk {
    fn new() -> Self {
        let (ledger, finished) = Default::default();
        let owner = Owner::new("ci", "https://github.com/o/r", "default");
        Self { ledger, finished, owner, start: Instant::now(), attempt: 1, shown: None }
    }

    fn word(&self, action: &str, status: &str, deployment: Value) -> Word {
        let job = json!({ "id": 1, "run_id": 2, "run_attempt": self.attempt, "status": status });
        let event = json!({
            "action": action, "workflow_job": job, "repository": { "full_name": "o/r" }, "deployment": deployment,
        });
        Word::new(serde_json::from_value(event).unwrap(), &self.owner)
    }

    fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    fn hear(&mut self, second: u64, word: Word) -> Option<JobStatus> {
        let now = self.at(second);
        let changes = self.ledger.hear(word, &mut self.finished, now);
        self.show(changes)
    }

    fn deliver(&mut self, second: u64, action: &str) -> Option<JobStatus> {
        self.hear(second, self.word(action, action, Value::Null))
    }

    fn read(&mut self, second: u64, status: Option<&str>) -> Option<JobStatus> {
        let (now, sighting) =
            (self.at(second), status.map(|status| self.word("", status, Value::Null).sighting));
        let changes = self.ledger.read(sighting.iter(), now, &mut self.finished, now);
        self.show(changes)
    }

    fn show(&mut self, changes: Changes) -> Option<JobStatus> {
        self.shown = changes
            .jobs
            .last()
            .map(|seen| seen.job.status)
            .or(self.shown)
            .filter(|_| changes.gone.is_empty());
        self.shown
    }
}

#[test]
fn the_furthest_delivery_wins_in_any_order() {
    let actions = ["queued", "in_progress", "completed"];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (mut desk, mut furthest) = (Desk::new(), 0);
        for index in order {
            furthest = index.max(furthest);
            assert_eq!(
                desk.deliver(0, actions[index]),
                Some([Queued, Running, Completed][furthest]),
                "{order:?}"
            );
        }
    }
}

#[test]
fn no_reading_revives_a_finished_job() {
    let mut desk = Desk::new();
    desk.deliver(0, "completed");
    assert_eq!([1, 3600].map(|second| desk.read(second, Some("queued"))), [Some(Completed); 2]);
}

#[test]
fn a_rerun_may_keep_a_jobs_id() {
    let mut desk = Desk::new();
    desk.deliver(0, "completed");
    desk.attempt = 2;
    assert_eq!(desk.deliver(1, "queued"), Some(Queued));
    desk.attempt = 1;
    assert_eq!(
        (desk.deliver(2, "completed"), desk.read(60, Some("completed"))),
        (Some(Queued), Some(Queued))
    );
}

#[test]
fn a_stale_reading_hides_no_queued_job() {
    let mut desk = Desk::new();
    desk.read(0, Some("pending"));
    desk.deliver(1, "queued");
    assert_eq!((desk.read(4, Some("pending")), desk.read(7, None)), (Some(Queued), Some(Queued)));
    assert_eq!(desk.ledger.next_check(), Some(desk.at(13)));
}

#[test]
fn readings_prevail_once_they_cannot_be_stale() {
    let mut desk = Desk::new();
    desk.deliver(0, "in_progress");
    assert_eq!([29, 30].map(|second| desk.read(second, Some("queued"))), [Some(Running), Some(Queued)]);
    assert_eq!((desk.read(31, None), desk.ledger.next_check()), (None, None));
}

#[test]
fn a_held_job_that_was_announced_is_found_out() {
    let mut desk = Desk::new();
    assert_eq!((desk.deliver(0, "queued"), desk.ledger.next_check()), (Some(Queued), Some(desk.at(3))));
    assert_eq!(desk.read(3, Some("pending")), Some(Held));
}

#[test]
fn a_late_waiting_asks_for_a_reading_and_hides_nothing() {
    let mut desk = Desk::new();
    desk.deliver(0, "queued");
    assert_eq!((desk.deliver(1, "waiting"), desk.ledger.next_check()), (Some(Queued), Some(desk.at(1))));
    assert_eq!((desk.read(1, Some("queued")), desk.ledger.next_check()), (Some(Queued), None));
}

#[test]
fn only_a_reading_opens_a_gate() {
    let mut desk = Desk::new();
    for second in [0, 100] {
        let announced = desk.word("queued", "queued", json!({ "id": 3 }));
        assert_eq!(
            (desk.hear(second, announced), desk.ledger.next_check()),
            (Some(Held), Some(desk.at(second)))
        );
        desk.read(second, Some("waiting"));
        assert_eq!(desk.ledger.next_check(), Some(desk.at(second + 1)));
        assert_eq!((desk.read(second + 30, Some("waiting")), desk.ledger.next_check()), (Some(Held), None));
    }
    assert_eq!(desk.read(131, Some("queued")), Some(Queued));
}

#[test]
fn the_action_and_the_status_may_differ() {
    for (action, status, expected) in [
        ("queued", "waiting", Held),
        ("waiting", "queued", Held),
        ("in_progress", "queued", Running),
        ("in_progress", "completed", Completed),
        ("completed", "in_progress", Completed),
    ] {
        assert_eq!(Desk::new().word(action, status, Value::Null).sighting.job.status, expected);
    }
}
