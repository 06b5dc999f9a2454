#!/usr/bin/env bash
# Installs what building hopt needs on Debian or Ubuntu, and nothing that is there already.
# With --python, also what building the wheel needs. With --tests, also what the tests and linters need.
set -euo pipefail

packages=(
  build-essential autoconf automake libtool ca-certificates curl
  libmlir-22-dev mlir-22-tools llvm-22-dev libpolly-22-dev libclang-22-dev clang-22
  libzstd-dev zlib1g-dev libomp-22-dev libblis-serial-dev
)
if [[ ${1-} == --python || ${1-} == --tests ]]; then
  packages+=(python3 python3-venv)
fi
if [[ ${1-} == --tests ]]; then
  packages+=(llvm-22-tools python3-numpy shellcheck libblas3 libblas-test libonnx-testdata qemu-user)
  packages+=(ocl-icd-libopencl1 bzip2 nats-server openssl)
  [[ $(uname -m) == aarch64 ]] || packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross)
fi
rust_version=1.88

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null) == installed ]]
}

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
}

# Releases that are older than LLVM 22 get it from LLVM's own archive.
add_llvm_archive() {
  local release key=/usr/share/keyrings/llvm-archive.asc
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  apt_install ca-certificates curl
  as_root curl --fail --silent --show-error --output "$key" https://apt.llvm.org/llvm-snapshot.gpg.key
  echo "deb [signed-by=$key] https://apt.llvm.org/$release/ llvm-toolchain-$release-22 main" |
    as_root tee /etc/apt/sources.list.d/llvm-22.list >/dev/null
  as_root apt-get update
}

if ! command -v dpkg-query >/dev/null; then
  echo "error: this script is for Debian and Ubuntu; elsewhere, install the equivalents of: ${packages[*]}" >&2
  exit 1
fi

missing=()
for package in "${packages[@]}"; do
  is_installed "$package" || missing+=("$package")
done
if ((${#missing[@]} > 0)); then
  as_root apt-get update
  apt-cache show libmlir-22-dev >/dev/null 2>&1 || add_llvm_archive
  apt_install "${missing[@]}"
fi

PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
found=$(rustc --version 2>/dev/null | cut -d ' ' -f 2 || true)
if ! dpkg --compare-versions "${found:-0}" ge "$rust_version"; then
  if command -v rustup >/dev/null; then
    echo "error: hopt needs Rust $rust_version or later; run 'rustup update stable' and make it the default" >&2
    exit 1
  fi
  curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --no-modify-path
fi
