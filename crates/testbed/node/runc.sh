#!/bin/bash
# runc, for a node that may write only the memory cgroup. runc accepts the other controllers being
# read-only as long as a container names no cgroup and sets none of their limits.
set -e
if [[ " $* " =~ \ create\ --bundle\ ([^ ]+) ]]; then
    spec=${BASH_REMATCH[1]}/config.json
    jq 'del(.linux.cgroupsPath) | .linux.resources |= {memory}' "$spec" >"$spec.new"
    mv "$spec.new" "$spec"
fi
exec runc "$@"
