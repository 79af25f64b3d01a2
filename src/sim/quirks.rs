//! Switches for what GitHub leaves unspecified, or does differently from place to place.
//! A client must work with each of them in either position.

use std::time::Duration;

use super::Conclusion;

/// REST and runners. All are off by default.
#[derive(Clone, Debug, Default)]
pub struct Quirks {
    pub oldest_runs_first: bool,
    /// A run with a job in progress is `in_progress`, even while another job is gated or held.
    pub progress_hides_waiting: bool,
    pub rerun_keeps_job_ids: bool,
    pub rerun_renews_created_at: bool,
    /// A fork's run has a null `head_repository`.
    pub forks_are_deleted: bool,
    /// A job with no runner has `runner_id` 0 and an empty `runner_name`, where it would have nulls.
    pub no_runner_is_zero: bool,
    /// A gated job shows as `queued` for this long at first.
    pub gate_lag: Duration,
    /// A job that has been queued for this long ends in this way. GitHub's limit is 24 hours.
    pub queue_limit: Option<(Duration, Conclusion)>,
    /// A runner's labels come back as they were sent, not in lowercase.
    pub labels_keep_case: bool,
    /// A runner's name is refused unless it keeps to `[a-z0-9-]`.
    pub strict_runner_names: bool,
    /// A registration that is offline and has no job at this age is deleted.
    pub unused_config_lifetime: Option<Duration>,
    /// How long an idle runner takes to notice that its registration has gone.
    pub deletion_lag: Duration,
}

#[derive(Clone, Debug)]
pub struct WebhookQuirks {
    /// A gated job's first `queued` has the status `queued`, not `waiting`.
    pub gated_job_looks_runnable: bool,
    /// A held job sends `queued` when it is created.
    pub queued_while_held: bool,
    /// A held job sends `queued` when it is released.
    pub queued_on_release: bool,
    /// Each `queued` comes as two distinct deliveries.
    pub queued_twice: bool,
    /// A `queued` has a `runner_id`.
    pub queued_names_a_runner: bool,
    /// An `in_progress` still has the status `queued`.
    pub in_progress_looks_queued: bool,
}

impl Default for WebhookQuirks {
    fn default() -> Self {
        Self {
            gated_job_looks_runnable: true,
            queued_while_held: true,
            queued_on_release: true,
            queued_twice: false,
            queued_names_a_runner: false,
            in_progress_looks_queued: false,
        }
    }
}

/// The defaults are github.com's, as far as they are known.
#[derive(Clone, Debug)]
pub struct ScaleSetQuirks {
    /// Jobs are offered, and assigned only once acquired. They have a request id and no `jobId`.
    pub must_acquire: bool,
    /// The service's address and the queue's have a query, which calls must keep.
    pub urls_have_queries: bool,
    pub byte_order_marks: bool,
    /// Replies say `RunnerSetting` and `System`, not `runnerSetting` and `system`.
    pub capitalized: bool,
    /// A runner's `status` is a number.
    pub numeric_status: bool,
    /// An error's body is text, not JSON.
    pub plain_text_errors: bool,
    /// A list is cut short after this many items.
    pub longest_list: usize,
    /// A set keeps only its first label.
    pub drops_extra_labels: bool,
    /// A `PATCH` of a set's labels takes effect.
    pub labels_can_change: bool,
    /// A deleted set's idle runners stay registered, and get no job.
    pub runners_outlive_their_set: bool,
    pub long_poll: Duration,
    /// A session ends when it has made no call for this long.
    pub session_timeout: Duration,
    pub admin_token_lifetime: Duration,
    pub queue_token_lifetime: Duration,
    /// Of items that pile up, those past the 50th are lost. Offers are never lost.
    pub truncates_backlog: bool,
    /// A replayed message has the statistics of its first delivery.
    pub historic_statistics: bool,
    /// A set gets jobs before it has announced any capacity.
    pub assigns_before_first_poll: bool,
    /// Jobs beyond the capacity count in `totalAvailableJobs`.
    pub shows_jobs_beyond_capacity: bool,
    /// A job that is queued while the capacity is 0 never reaches the set.
    pub zero_capacity_strands: bool,
    /// An assignment that no runner takes in this time is withdrawn and made again, up to three times.
    pub assignment_timeout: Duration,
    pub reassignment_keeps_job_id: bool,
    /// How the job ends after that. With `None` it stays queued and is never assigned again.
    pub after_last_assignment: Option<Conclusion>,
    pub statuses: ScaleSetStatuses,
}

/// The HTTP status in each doubtful case.
#[derive(Clone, Debug)]
pub struct ScaleSetStatuses {
    pub poll_dead_session: u16,
    pub refresh_dead_session: u16,
    pub acknowledge_twice: u16,
    /// With 204 the set goes, and its jobs run on.
    pub delete_busy_set: u16,
    pub register_in_missing_set: u16,
    pub remove_unknown_runner: u16,
    pub remove_busy_runner: u16,
}

impl ScaleSetQuirks {
    pub fn enterprise_server() -> Self {
        Self { must_acquire: true, urls_have_queries: true, byte_order_marks: true, ..Self::default() }
    }
}

impl Default for ScaleSetQuirks {
    fn default() -> Self {
        Self {
            must_acquire: false,
            urls_have_queries: false,
            byte_order_marks: false,
            capitalized: false,
            numeric_status: false,
            plain_text_errors: false,
            longest_list: usize::MAX,
            drops_extra_labels: false,
            labels_can_change: false,
            runners_outlive_their_set: false,
            long_poll: Duration::from_secs(50),
            session_timeout: Duration::from_secs(50),
            admin_token_lifetime: Duration::from_secs(15 * 60),
            queue_token_lifetime: Duration::from_secs(50 * 60),
            truncates_backlog: true,
            historic_statistics: false,
            assigns_before_first_poll: false,
            shows_jobs_beyond_capacity: false,
            zero_capacity_strands: false,
            assignment_timeout: Duration::from_secs(5 * 60),
            reassignment_keeps_job_id: true,
            after_last_assignment: Some(Conclusion::Cancelled),
            statuses: ScaleSetStatuses {
                poll_dead_session: 404,
                refresh_dead_session: 404,
                acknowledge_twice: 204,
                delete_busy_set: 204,
                register_in_missing_set: 404,
                remove_unknown_runner: 204,
                remove_busy_runner: 400,
            },
        }
    }
}
