#!/bin/sh
# Makes the Dockerfile's image with no container engine, as an OCI layout for crane or skopeo.
# Run it on the architecture that the image is for. Equal input gives an equal digest.
# Usage: assemble.sh BINARY DIRECTORY, where BINARY is olmfleet, with olmfleet-agent beside it
set -eu
binary=${1:?usage: assemble.sh BINARY DIRECTORY}
layout=${2:?usage: assemble.sh BINARY DIRECTORY}
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

digest() {
    echo "sha256:$(sha256sum <"$1" | cut -d ' ' -f 1)"
}

# Stores a file as a blob, and prints its descriptor.
store() {
    name=$(digest "$1")
    cp "$1" "$layout/blobs/sha256/${name#sha256:}"
    printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "%s", "size": %d}' \
        "$2" "$name" "$(wc -c <"$1")"
}

sh "$(dirname "$0")/rootfs.sh" "$binary" "$work/root"
tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$work/layer" -C "$work/root" .
gzip --no-name --keep "$work/layer"

cat >"$work/config" <<END
{
  "architecture": "$architecture",
  "os": "linux",
  "config": {"User": "65532:65532", "Env": ["PATH=/usr/bin"], "Entrypoint": ["/usr/bin/olmfleet"]},
  "rootfs": {"type": "layers", "diff_ids": ["$(digest "$work/layer")"]}
}
END
mkdir -p "$layout/blobs/sha256"
config=$(store "$work/config" config.v1+json)
layer=$(store "$work/layer.gz" layer.v1.tar+gzip)
cat >"$work/manifest" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": $config,
  "layers": [$layer]
}
END
manifest=$(store "$work/manifest" manifest.v1+json)
echo "{\"schemaVersion\": 2, \"manifests\": [$manifest]}" >"$layout/index.json"
echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
digest "$work/manifest"
