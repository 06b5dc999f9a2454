# shellcheck shell=bash
# Sourced by the scripts that run tests. It installs what stands in for a GPU, and puts it in the
# environment: PoCL, which runs OpenCL on the CPU, and NVIDIA's assembler.

tools=${CARGO_TARGET_DIR:-$PWD/target}/gpu-tools
export OCL_ICD_VENDORS=$tools/pocl/etc/OpenCL/vendors
export POCL_CACHE_DIR=$tools/cache
PATH=$PATH:$tools/nvidia/cu13/bin

# Debian's PoCL is too old to have subgroups.
if [[ ! -f $OCL_ICD_VENDORS/pocl.icd ]]; then
  mkdir -p "$tools"
  if ! mamba=$(command -v micromamba); then
    mamba=$tools/bin/micromamba
    platform=$([[ $(uname -m) == aarch64 ]] && echo linux-aarch64 || echo linux-64)
    curl --fail --silent --show-error --location "https://micro.mamba.pm/api/micromamba/$platform/latest" |
      tar --extract --bzip2 --directory "$tools" bin/micromamba
  fi
  "$mamba" create --yes --quiet --prefix "$tools/pocl" --override-channels --channel conda-forge pocl-cpu=7.1
fi

if [[ ! -x $tools/nvidia/cu13/bin/ptxas ]]; then
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$tools" \
    nvidia-cuda-nvcc==13.0.88
fi
