#!/usr/bin/env bash
# Installs the last commit with `cargo install --git`, deletes what it was built from, and runs the
# main job with the result. It builds everything anew, which takes minutes.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet . "$work/clone"
cp examples/dgemm.mlir "$work"
cd "$work"
PATH=$(llvm-config-22 --bindir):${CARGO_HOME:-$HOME/.cargo}/bin:$PATH \
  cargo install --locked --git "file://$work/clone" --root "$work/root" --target-dir "$work/build" hopt
rm -rf clone build

PATH=$work/root/bin:/usr/bin:/bin
hopt-opt -hopt-all dgemm.mlir | hopt-run --verify
hopt build dgemm.mlir -o libdgemm.so
du -sh root
