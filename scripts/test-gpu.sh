#!/usr/bin/env bash
# Runs the GPU tests on the first NVIDIA GPU, again under compute-sanitizer, and then races cuBLAS.
# It needs the CUDA toolkit on the path, and PyTorch in python3.
#
#   scripts/test-gpu.sh [SEEDS [SECONDS_OF_TUNING]]
#
# On a machine that cannot build hopt, HOPT and HOPT_TESTS name the program and its unit tests.
set -euo pipefail
cd "$(dirname "$0")/.."

seeds=${1:-400}
seconds=${2:-60}
if [[ ! $seeds =~ ^[1-9][0-9]{0,5}$ || ! $seconds =~ ^[0-9]{1,5}$ ]]; then
  echo "usage: scripts/test-gpu.sh [SEEDS [SECONDS_OF_TUNING]]" >&2
  exit 1
fi
if [[ -z ${HOPT-} || -z ${HOPT_TESTS-} ]]; then
  cargo build --release --locked --bin hopt
  HOPT=${CARGO_TARGET_DIR:-$PWD/target}/release/hopt
  HOPT_TESTS=$(cargo test --release --locked -p hopt --lib --no-run --message-format json |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | tail -n 1)
fi
export HOPT HOPT_TESTS HOPT_TEST_DEVICE=cuda

# Takes commands, one on a line, and prints the last line of each, or all of one that fails.
in_parallel() {
  # shellcheck disable=SC2016
  xargs --delimiter='\n' --max-procs="$(nproc)" --max-args=1 bash -c '
    if log=$(eval "$1" 2>&1); then
      echo "$1: $(grep -E "ran, with|verified|SUMMARY|test result" <<<"$log" | tr "\n" " ")"
    else
      printf "%s: FAILED\n%s\n" "$1" "$log"
      exit 1
    fi' job
}

# shellcheck disable=SC2016
{
  echo '$HOPT_TESTS gpu::functions gpu::tensor_cores'
  for tool in memcheck racecheck synccheck initcheck; do
    sanitizer="compute-sanitizer --error-exitcode 1 --tool $tool"
    echo "HOPT_SEEDS=0..$((seeds / 10 + 1)) $sanitizer \$HOPT_TESTS random_gpu gpu::tensor_cores --nocapture"
    for example in dense conv2d softmax; do
      echo "$sanitizer \$HOPT run examples/$example.te --device cuda --verify"
    done
  done
  for ((first = 0; first < seeds; first += 25)); do
    echo "HOPT_SEEDS=$first..$((first + 25)) \$HOPT_TESTS random_gpu --nocapture"
  done
  # The reference of the paper's product would take minutes. The race checks larger ones.
  for example in examples/*.te; do
    [[ $example == */matmul.te ]] || echo "\$HOPT run $example --device cuda --verify"
  done
} | in_parallel

python3 scripts/race_gpu.py --hopt "$HOPT" --time "$seconds"
