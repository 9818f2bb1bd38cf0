# Waiting, for both sides of the node's namespaces.

# The processes that must not end, by id. Each has NAME.log in $log_directory.
watched=()

fail() {
    echo "error: $1" >&2
    exit 1
}

await() { # WHAT COMMAND...
    local what=$1 deadline=$((SECONDS + 180 * ${PATIENCE:-1})) id
    shift
    until "$@" &>/dev/null; do
        for id in "${!watched[@]}"; do
            [[ -e /proc/$id ]] ||
                fail "${watched[id]} ended before $what:"$'\n'"$(tail "$log_directory/${watched[id]}.log")"
        done
        ((SECONDS < deadline)) || fail "not in time: $what"
        sleep 0.3
    done
}
