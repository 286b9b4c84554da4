#!/usr/bin/env bash
# Everything that needs a GPU, offline, in stages. Usage: benchmarks/gpu.sh [STAGE...]; by default, all.
#
# Each stage is stopped before ten minutes, and keeps its log and results in $ELMX_RESULTS whatever happens
# to the others. It needs `pip install ".[gpu-benchmarks]"` and the backend; PyTorch and xRFM are optional peers.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

export ELMX_RESULTS="${ELMX_RESULTS:-$PWD/benchmarks/results}"
all=({check,tests,fit,features,models,layers,stream}-{cupy,jax} models-numpy publish)

run() {
    local backend=${1#*-} limited=(timeout --kill-after 10 570 python -m)
    export ELMX_REQUIRE_BACKENDS=$backend
    case $1 in
        check-*) "${limited[@]}" elmx check --backend "$backend" ;;
        tests-*) "${limited[@]}" pytest -q -m "" -k "$backend" tests/{backends,core,estimators,large/test_partial_fit.py} ;;
        publish) "${limited[@]}" benchmarks --publish-only ;;
        *) "${limited[@]}" benchmarks "gpu-${1%-*}" --backend "$backend" --no-publish ;;
    esac
}

stages=("${@:-${all[@]}}")
for stage in "${stages[@]}"; do
    if [[ " ${all[*]} " != *" $stage "* ]]; then
        echo "Unknown stage $stage. Choose from: ${all[*]}" >&2
        exit 2
    fi
done

mkdir -p "$ELMX_RESULTS"
failed=()
for stage in "${stages[@]}"; do
    echo "== $stage"
    run "$stage" 2>&1 | tee "$ELMX_RESULTS/$stage.log" || failed+=("$stage")
done
if ((${#failed[@]})); then
    echo "Failed: ${failed[*]}" >&2
    exit 1
fi
