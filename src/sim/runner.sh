#!/bin/sh
# The simulated runner, for an image that has only BusyBox. runner.rs describes the protocol.
# It writes no file. wget gives up on a silent connection after 15 minutes, which ends this runner.

encode() { base64 | tr -d '\n'; }
field() { sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }
setting() { echo "$ACTIONS_RUNNER_INPUT_JITCONFIG" | base64 -d | field "$1" | base64 -d | field "$2"; }
call() { http_proxy='' exec wget -q -O - --post-data "$2" "$server/_runner/$credential/$1" 2>/dev/null; }

server=$(setting .runner ServerUrl)
credential=$(setting .credentials ClientId)
if [ -z "$server" ] || [ -z "$credential" ]; then
    echo "The runner failed: ACTIONS_RUNNER_INPUT_JITCONFIG does not hold a JIT config" >&2
    exit 1
fi
report="$(id -u) $(printf %s "$PWD" | encode) $(printf '%s\0' "$0" "$@" | encode) $(encode </proc/$$/environ)"
unset ACTIONS_RUNNER_INPUT_JITCONFIG

take_job() {
    job=$(call job -) || return
    echo "Running job: $(printf '%s\n' "$job" | sed 1q)"
    script=$(printf '%s\n' "$job" | sed 1d)
    [ -n "$script" ] || return
    # The dot keeps the output's last newlines.
    output=$(sh -c "$script" 2>&1; code=$?; echo .; exit $code)
    code=$?
    printf %s "${output%.}"
    call result "$code $(printf %s "${output%.}" | encode)"
}

live() {
    reply=$(call live "$report") || { echo "The runner failed: $server did not answer" >&2; exit 1; }
    echo "${reply#* }"
    exit "${reply%% *}"
}

# Children first, while they can still be found through their parent.
end() {
    # shellcheck disable=SC2013 # One line of words.
    for child in $(cat "/proc/$1/task/$1/children" 2>/dev/null); do end "$child"; done
    kill "$1" 2>/dev/null
}

trap '(call cancel -); end "$life"; exit 0' INT TERM
trap 'end "$work"' EXIT
echo "Listening for Jobs"
take_job &
work=$!
live &
life=$!
wait "$life"
