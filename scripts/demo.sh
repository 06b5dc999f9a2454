#!/usr/bin/env bash
# Installs what is missing, builds hopt, and runs the paper's pipeline on a 2088x2048x2048 product.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh >&2
PATH=${CARGO_TARGET_DIR:-$PWD/target}/release:${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
cargo build --release --locked

set -x
hopt-opt -hopt -hopt-vect -hopt-copy -hopt-unroll -hopt-scalrep \
  -convert-linalg-to-loops -lower-affine -convert-std-to-llvm examples/dgemm.mlir |
  hopt-run -O3 -e main -reps=5 -entry-point-result=void --verify
