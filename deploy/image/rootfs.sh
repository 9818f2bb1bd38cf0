#!/bin/sh
# Lays out the image's files: the binary, the libraries that it links, and the system's CAs.
# Usage: rootfs.sh BINARY DIRECTORY
set -eu
binary=${1:?usage: rootfs.sh BINARY DIRECTORY}
root=${2:?usage: rootfs.sh BINARY DIRECTORY}
authorities=/etc/ssl/certs/ca-certificates.crt

umask 022
install -D -m 755 "$binary" "$root/usr/bin/olmfleet"
install -D -m 644 "${SSL_CERT_FILE:-$authorities}" "$root$authorities"
libraries=$(ldd "$binary")
for library in $(echo "$libraries" | grep -o '/[^ ]*'); do
    install -D -m 755 "$library" "$root$library"
done
install -d -m 1777 "$root/tmp"
echo 'olmfleet:x:65532:65532::/tmp:/sbin/nologin' >"$root/etc/passwd"
echo 'olmfleet:x:65532:' >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
