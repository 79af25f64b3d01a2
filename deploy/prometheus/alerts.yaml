# Add this file to `rule_files`. The rules keep dispatchers apart by the `job` label, so give each
# one a scrape job of its own, shared with its standby copies.
groups:
  - name: gha-dispatcher
    rules:
      - alert: GhaDispatcherAbsent
        expr: >-
          max by (job) (max_over_time(gha_dispatcher_active[1d]))
          unless max by (job) (gha_dispatcher_active) == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No copy of {{ $labels.job }} is active
          description: Running jobs carry on, but no runner is launched.

      - alert: GhaBackendAway
        expr: gha_backend_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.backend }} backend does not answer {{ $labels.job }}
          description: "`gha-dispatcher status` has the error."

      - alert: GhaGitHubUnread
        expr: gha_github_read_age_seconds > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has not read GitHub's jobs for {{ $value | humanizeDuration }}"
          description: New jobs may go unnoticed. The log has GitHub's error.

      - alert: GhaJobsStuck
        expr: gha_stuck_jobs > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} jobs of {{ $labels.job }} wait for something to be mended"
          description: "`gha-dispatcher status` says what, and how."

      - alert: GhaJobWaitingLong
        expr: gha_oldest_queued_job_age_seconds{pool!=""} > 1800
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A job has waited {{ $value | humanizeDuration }} for pool {{ $labels.pool }}
          description: "`gha-dispatcher status` has its reason."

      - alert: GhaRunnersFailing
        expr: sum by (job, pool) (increase(gha_runner_failures_total[15m])) >= 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Runners of pool {{ $labels.pool }} keep failing
          description: "`gha-dispatcher status` lists the latest failures."

      - alert: GhaReloadRefused
        expr: gha_dispatcher_reload_refused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has refused its new config, and runs on with the old one"
          description: "`gha-dispatcher status` has the cause. A restart may fail for it too."

      - alert: GhaGitHubQuotaLow
        expr: gha_github_quota_remaining / gha_github_quota_limit < 0.1 or gha_github_rate_limited == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: GitHub's rate limit is holding up {{ $labels.job }}, or is about to
          description: Reads take at most half of the quota, so look for other users of the same credentials.
