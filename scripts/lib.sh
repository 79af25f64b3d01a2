# Shared by the scripts and by each suite in scripts/suites. Source it from bash.
# shellcheck shell=bash
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools

# The exit code of a suite that could not run.
readonly CANNOT_RUN=77

for directory in "$tools"/*/bin; do
  [ ! -d "$directory" ] || PATH=$PATH:$directory
done

die() {
  echo "$*" >&2
  exit 1
}

cannot_run() { # REASON
  echo "$*" | tee "${SUITE_REASON_FILE:-/dev/null}" >&2
  exit "$CANNOT_RUN"
}

has() { command -v "$1" >/dev/null; }

# Puts PROGRAM on PATH, from conda-forge if it is missing.
need() { # PROGRAM [PACKAGE]
  local program=$1 package=${2:-$1} installer
  ! has "$program" || return 0
  for installer in micromamba mamba conda; do
    has "$installer" || continue
    echo "Installing $package from conda-forge into $tools" >&2
    local prefix=$tools/${package%%[=<>]*}
    "$installer" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 ||
      cannot_run "$program is not on PATH, and $installer could not install $package"
    PATH=$PATH:$prefix/bin
    has "$program" || cannot_run "conda-forge's $package has no $program"
    return
  done
  cannot_run "$program is not on PATH, and there is no micromamba, mamba or conda to install it"
}

need_docker() {
  has docker || cannot_run "docker is not on PATH"
  docker info >/dev/null 2>&1 || cannot_run "the Docker engine does not answer"
}

# Starts a Nomad of this script's own, which ends with it. This takes the EXIT trap.
start_nomad() {
  need nomad
  # Not under TMPDIR, which can be too long for the sockets that Nomad puts there.
  TESTBED_DIR=$(mktemp -d /tmp/gha.XXXXXX)
  export TESTBED_DIR
  trap '"$root/scripts/testbed" down' EXIT
  "$root/scripts/testbed" up
}

# Runs this script again as `SCRIPT --inside ARGUMENT...`, in a Kubernetes of its own. This takes the EXIT
# trap. The cluster's network leads nowhere, so fetch every program first.
rerun_inside_kubernetes() { # ARGUMENT...
  system_tests --no-run
  KUBERNETES_TESTBED_DIR=$(mktemp -d /tmp/gha-kubernetes.XXXXXX)
  export KUBERNETES_TESTBED_DIR
  trap '"$root/tests/testbed/kubernetes" down' EXIT
  "$root/tests/testbed/kubernetes" up
  "$root/tests/testbed/kubernetes" exec "$0" --inside "$@"
}

system_tests() { cargo test --manifest-path "$root/Cargo.toml" --locked --test system "$@"; }

# Prints a line for each ignored test: its name, a space, and the reason that its `#[ignore]` gives.
ignored_tests() {
  local names
  names=$(system_tests --quiet -- --ignored --list | sed -n 's/: test$//p') || return
  # Only a run that passes over a test shows the reason.
  # shellcheck disable=SC2086
  [ -z "$names" ] || system_tests --quiet -- --format pretty --color never --exact $names |
    sed -n 's/^test \(.*\) \.\.\. ignored,\{0,1\}/\1/p'
}

# Runs the tests marked `#[ignore = "REASON"]`. With a FILTER, only those whose names contain it.
run_ignored() { # REASON [FILTER]
  local names
  names=$(ignored_tests | while read -r name reason; do
    if [[ $reason == "$1" && $name == *"${2:-}"* ]]; then echo "$name"; fi
  done)
  [ -n "$names" ] || die "no test ${2:+whose name contains $2 }is marked \"$1\""
  # These tests mostly wait, so more of them fit at once than there are cores.
  # shellcheck disable=SC2086
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-4} system_tests -- --ignored --exact $names
}
