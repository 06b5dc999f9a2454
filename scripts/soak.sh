#!/usr/bin/env bash
# Runs the seeded property tests on many more cases than CI does.
#
#   scripts/soak.sh [CASES [FIRST_SEED]]
#
# To see one compiled case again: HOPT_SEEDS=17..18 HOPT_SHOW=1 cargo test --release random_ -- --nocapture
set -euo pipefail
cd "$(dirname "$0")/.."

cases=${1:-10000}
first=${2:-0}
if [[ ! $cases =~ ^[1-9][0-9]{0,8}$ || ! $first =~ ^(0|[1-9][0-9]{0,8})$ ]]; then
  echo "usage: scripts/soak.sh [CASES [FIRST_SEED]]" >&2
  exit 1
fi
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
source scripts/gpu-tools.sh

# Each batch has a process of its own, so that a crash costs only the rest of that batch.
batch() {
  local log
  if log=$(HOPT_SEEDS=$1 cargo test --release --quiet --lib --tests -- --nocapture random_ any_text 2>&1); then
    echo "seeds $1: ok"
  else
    echo "seeds $1: FAILED"
    grep -v '^seed [0-9]*: [0-9.]* s$' <<<"$log"
    return 1
  fi
}
export -f batch

cargo test --release --quiet --lib --tests --no-run
end=$((first + cases))
for ((start = first; start < end; start += 250)); do
  echo "$start..$((start + 250 < end ? start + 250 : end))"
done | xargs --max-procs="$(nproc)" --max-args=1 bash -c 'batch "$@"' batch || exit 1
