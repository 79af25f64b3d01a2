# All that a dispatcher needs of Nomad. Replace "ci" with the namespace of its runners.
#
# Whoever can submit a job in that namespace can read a runner's secrets, so give runners a namespace
# of their own.
namespace "ci" {
  # `read-fs` is only for the output of tasks.
  capabilities = ["list-jobs", "read-job", "read-fs", "submit-job"]

  variables {
    # Each runner's own secrets. The dispatcher never reads them back.
    path "nomad/jobs/gh-*" {
      capabilities = ["write", "list", "destroy"]
    }

    # The same for the runs and schedules of tasks, if the config has any.
    path "nomad/jobs/ght-*" {
      capabilities = ["write", "list", "destroy"]
    }

    # The lock by which copies elect a leader, if the config has [standby].
    path "gha-dispatcher/lock/*" {
      capabilities = ["write", "read", "destroy"]
    }

    # The variables that the config names in `nomad_variable`, if any.
    path "ci/*" {
      capabilities = ["read"]
    }
  }
}

# The host volumes that pools mount, if any.
host_volume "cache" {
  policy = "write"
}
