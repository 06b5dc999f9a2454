#!/usr/bin/env bash
# Installs what is missing, and runs every linter and test.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --tests
target=${CARGO_TARGET_DIR:-$PWD/target}
PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
for component in rustfmt clippy; do
  cargo "${component#rust}" --version >/dev/null 2>&1 || rustup component add "$component"
done
[[ -x $target/python/bin/pip ]] || python3 -m venv "$target/python"
"$target/python/bin/pip" install --quiet --disable-pip-version-check \
  'lit==18.*' 'ruff==0.14.*' 'mypy==1.18.*' 'onnx>=1.17,<1.25' 'onnxruntime>=1.20,<1.33' \
  'pytest>=8,<10' 'tokenizers>=0.20,<1'
source scripts/gpu-tools.sh

set -x
cargo fmt --all --check
shellcheck --external-sources scripts/*.sh .ci/run .cargo/toolchain
"$target/python/bin/ruff" check --no-cache .
"$target/python/bin/ruff" format --no-cache --check .
"$target/python/bin/mypy" --strict --ignore-missing-imports --cache-dir=/dev/null lit.cfg.py examples/*.py scripts/*.py \
  python/hopt test/mlir/docs/Inputs/*.py
cargo clippy --release --locked --workspace --all-targets -- -D warnings
cargo check --release --locked --package hopt --no-default-features

cargo build --release --locked --bins --examples
cargo test --release --locked
"$target/python/bin/lit" --succinct --verbose test/mlir

wheel=$(scripts/wheel.sh)
"$target/python/bin/pip" install --quiet --disable-pip-version-check --force-reinstall --no-deps "$wheel"
"$target/python/bin/python" -B -m pytest -q -p no:cacheprovider
