#!/usr/bin/env bash
# Installs current MKL, OpenBLAS, BLIS and libxsmm from conda-forge, where `hopt bench` finds them.
#
#   scripts/peers.sh [DIRECTORY]
set -euo pipefail

prefix=${1:-${HOPT_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/hopt/peers}}
libraries=(libopenblas blis)
if [[ $(uname -m) == x86_64 ]]; then
  # conda-forge's libxsmm 2 needs a newer glibc than it says.
  glibc=$(getconf GNU_LIBC_VERSION)
  if ((${glibc##*.} >= 38)); then libraries+=(mkl libxsmm); else libraries+=(mkl 'libxsmm<2'); fi
fi

for installer in micromamba mamba conda; do
  if command -v "$installer" >/dev/null; then
    if [[ -d $prefix/conda-meta ]]; then action=install; else action=create; fi
    exec "$installer" "$action" --yes --prefix "$prefix" --override-channels --channel conda-forge "${libraries[@]}"
  fi
done
echo "error: this needs micromamba, mamba or conda; see https://mamba.readthedocs.io" >&2
exit 1
