#!/bin/sh
# Writes the Kustomize bases from the Helm chart's defaults. A test checks that they are current.
# Usage: render.sh [DIRECTORY]
set -eu
deploy=$(dirname "$0")
out=${1:-$deploy}

for base in agent resolver monitoring; do
    mkdir -p "$out/$base"
    manifests=$("${HELM:-helm}" template olmfleet "$deploy/chart" --namespace olmfleet \
        --set "agent.enabled=true,$base.enabled=true" --show-only "templates/$base.yaml")
    {
        echo '# Written by deploy/render.sh from the Helm chart.'
        echo "$manifests" | sed '1d; /^# Source:/d; /^$/d'
    } >"$out/$base/$base.yaml"
done
