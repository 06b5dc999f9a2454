#!/usr/bin/env bash
# Installs what is missing, builds the Python wheel in target/wheels, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh --python >&2
target=${CARGO_TARGET_DIR:-$PWD/target}
[[ -x $target/python/bin/pip ]] || python3 -m venv "$target/python"
# patchelf lets maturin put libzstd in the wheel.
"$target/python/bin/pip" install --quiet --disable-pip-version-check 'maturin[patchelf]>=1.13,<2' >&2
rm -rf "$target/wheels"
PATH=$target/python/bin:${CARGO_HOME:-$HOME/.cargo}/bin:$PATH maturin build --out "$target/wheels" >&2
ls "$target"/wheels/*.whl
