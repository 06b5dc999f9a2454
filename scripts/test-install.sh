#!/usr/bin/env bash
# Installs the last commit with `cargo install --git` and with pip, and deletes what those were built
# from. It runs the main job with the first, and the Python tests, beside PyTorch, with the second.
# It builds everything anew, which takes minutes.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --python
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet . "$work/clone"
cp examples/dgemm.mlir "$work"
cd "$work"
PATH=$(llvm-config-22 --bindir):${CARGO_HOME:-$HOME/.cargo}/bin:$PATH \
  cargo install --locked --git "file://$work/clone" --root "$work/root" --target-dir "$work/build" hopt
python3 -m venv python
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH \
  python/bin/pip install --quiet "git+file://$work/clone" mypy onnx onnxruntime pytest 'tokenizers<1' torch
rm -rf clone build
python/bin/python -B -m pytest -q -p no:cacheprovider "$root/python/tests"

PATH=$work/root/bin:/usr/bin:/bin
hopt-opt -hopt-all dgemm.mlir | hopt-run --verify
hopt build dgemm.mlir -o libdgemm.so
du -sh root
