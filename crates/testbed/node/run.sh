#!/bin/bash
# Makes the namespaces of a one-node cluster, runs COMMAND in them, and removes everything.
# Usage: NODE_CNI=DIRECTORY NODE_LOGS=DIRECTORY run.sh COMMAND [ARGUMENT...]
set -euo pipefail
here=$(dirname "$0")
. "$here/await.sh"

# The first of 65,536 ids that stand for the node's users.
first_id=${NODE_FIRST_ID:-100000}
memory=$(findmnt --noheadings --types cgroup --options memory --output TARGET) ||
    fail "the memory controller must be mounted as cgroup v1"
memory+=$(awk -F: '$2 == "memory" {print $3}' /proc/self/cgroup)

state=$(mktemp -d --tmpdir olmfleet-node.XXXXXX)
cgroup=$memory/${state##*/}
mapper='' parent='' init=''

clean_up() {
    set +e
    trap '' INT TERM HUP
    # With its first process, the kernel ends all of the node's processes, mounts and links.
    kill -KILL $mapper ${init:-$parent} 2>/dev/null
    wait 2>/dev/null
    watched=()
    [[ ! -d $cgroup ]] || await "the cgroup is empty" find "$cgroup" -depth -type d -delete
    cp -rT "$state/log" "$NODE_LOGS"
    rm -rf --one-file-system "$state"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

mkdir "$cgroup" "$state/log"
install -m 755 "$here"/{await,init,runc}.sh "$state"
chown "$first_id:$first_id" "$state"{,/log} "$cgroup"{,/cgroup.procs,/tasks}

# A kubelet writes kernel settings. Its root is not the machine's, so it is refused the global ones.
unshare --user sleep infinity &
mapper=$!
await "there is a user namespace" test ! /proc/self/ns/user -ef "/proc/$mapper/ns/user"
echo "0 $first_id 65536" >"/proc/$mapper/uid_map"
echo "0 $first_id 65536" >"/proc/$mapper/gid_map"

(
    echo $BASHPID >"$cgroup/cgroup.procs"
    cd "$state"
    exec env -i PATH="$PATH" NODE_CNI="$NODE_CNI" PATIENCE="${PATIENCE:-1}" \
        nsenter --user --target $mapper setpriv --pdeathsig KILL \
        unshare --net --mount --pid --uts --ipc --cgroup --mount-proc --kill-child ./init.sh
) &>"$state/log/init.log" &
parent=$!
watched[parent]=init
log_directory=$state/log
await "the node has a process" pgrep -P $parent
init=$(pgrep -P $parent)
kill $mapper && mapper=''
await "the node is ready" test -e "$state/ready"

# In the background, so that a signal is handled at once. /proc is the node's, hence --pid.
env --default-signal=INT,QUIT -u HTTPS_PROXY -u https_proxy -u HTTP_PROXY -u http_proxy \
    NODE_STATE="$state" KUBECONFIG="$state/kubeconfig" KUBECACHEDIR="$state/kubectl" \
    SSL_CERT_FILE="$state/pki/ca.crt" XDG_CONFIG_HOME="$state/config" \
    nsenter --target "$init" --net --mount --pid --wdns="$PWD" -- "$@" <&0 &
wait $!
