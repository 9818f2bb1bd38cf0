#!/bin/sh
# Lays out the image's files: both binaries, the libraries that they link, and the system's CAs.
# Usage: rootfs.sh BINARY DIRECTORY, where BINARY is olmfleet, with olmfleet-agent beside it
set -eu
binary=${1:?usage: rootfs.sh BINARY DIRECTORY}
root=${2:?usage: rootfs.sh BINARY DIRECTORY}
agent=$(dirname "$binary")/olmfleet-agent
authorities=/etc/ssl/certs/ca-certificates.crt

umask 022
install -D -m 755 "$binary" "$root/usr/bin/olmfleet"
install -D -m 755 "$agent" "$root/usr/bin/olmfleet-agent"
install -D -m 644 "${SSL_CERT_FILE:-$authorities}" "$root$authorities"
libraries=$(ldd "$binary" && ldd "$agent")
for library in $(echo "$libraries" | grep -o '/[^ ]*' | sort -u); do
    install -D -m 755 "$library" "$root$library"
done
install -d -m 1777 "$root/tmp"
echo 'olmfleet:x:65532:65532::/tmp:/sbin/nologin' >"$root/etc/passwd"
echo 'olmfleet:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
