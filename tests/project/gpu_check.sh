#!/usr/bin/env bash
# Checks the logic of scripts/gpu-check. CTest is real, and the GPU, nvcc and CMake are stand-ins.
# usage: tests/project/gpu_check.sh SCRATCH CTEST
set -euo pipefail

script=$(cd "$(dirname "$0")/../.." && pwd)/scripts/gpu-check
scratch=$1 logs=$1/logs
rm -rf "$scratch"
mkdir -p "$scratch/bin"
ln -s "$2" "$scratch/bin/ctest"
export PATH=$scratch/bin:$PATH LAMINA_BUILD_DIR=$scratch PYTHON=false CMAKE_BUILD_PARALLEL_LEVEL=1

# usage: stand_in PROGRAM <SCRIPT
stand_in() {
  { echo '#!/bin/sh' && cat; } >"$scratch/bin/$1"
  chmod +x "$scratch/bin/$1"
}

stand_in nvidia-smi <<<'echo "Stand-in GPU, 580"'
stand_in nvcc <<<'echo "release 13.0"'
# Building a target makes a program of that name. Each variable in capitals below names a target.
stand_in cmake <<'END'
cd "$LAMINA_BUILD_DIR" && mkdir -p gpu/benchmarks/gpu && cd gpu || exit
if [ "$1" != --build ]; then
  for test in stage_quick stage_tests stage_sanitize; do
    echo "add_test(of_$test \"$PWD/$test\")"
    echo "set_tests_properties(of_$test PROPERTIES LABELS $test SKIP_RETURN_CODE 77)"
  done >CTestTestfile.cmake
  exit
fi
shift 5
status=0
echo "9 s of CPU for light.cu"
for target in "$@"; do
  [ "$target" != -- ] || break
  program=$target then="exit 0"
  [ "$target" != "${BROKEN:-}" ] || { status=1 && continue; }
  [ "$target" != "${NEVER_BUILT:-}" ] || exec sleep 600
  [ "$target" != "${HANGING:-}" ] || then='echo $$ >"$LAMINA_BUILD_DIR/hanging"; exec sleep 600'
  [ "$target" != "${FAILING:-}" ] || then="exit 1"
  [ "$target" != "${SKIPPING:-}" ] || then="exit 77"
  [ "$target" != lamina_gpu_benchmarks ] || program=benchmarks/gpu/mlp
  printf '#!/bin/sh\necho "%s ran with $*"\n%s\n' "$target" "$then" >"$program"
  chmod +x "$program"
done
echo "41 s of CPU for heavy.cu"
exit $status
END

fail() {
  echo "FAILED: $*"
  tail -n 30 "$scratch/output" "$logs"/*
  exit 1
}

start_afresh() { rm -rf "$scratch/gpu" "$scratch/hanging" "$logs"; }

# usage: check STATUS ARGUMENT...
check() {
  local status=0
  start_afresh
  "$script" --logs "$logs" "${@:2}" >"$scratch/output" 2>&1 || status=$?
  ((status == $1)) || fail "gpu-check ${*:2} ended with $status, and not with $1."
}

# usage: expect LOG PATTERN...
expect() {
  local pattern
  for pattern in "${@:2}"; do
    grep -Eq -- "$pattern" "$logs/$1.log" || fail "$1.log lacks $pattern."
  done
}

echo "Every stage passes, or says what it skipped"
SKIPPING=stage_sanitize check 0
expect summary '^passed +quick: ctest' '^passed +tests: ctest' 'tests that passed: 1$' \
  '^skipped +sanitize: of_stage_sanitize$' '^passed +benchmark: mlp' \
  'slowest unit took 41 s of CPU for heavy.cu'
expect benchmark 'ran with float32'
! grep -E 'UNFINISHED|NOT STARTED' "$logs/summary.log" || fail "the summary is not final."

echo "A later stage works alone"
for stage in tests sanitize benchmark; do
  check 0 "$stage"
  expect summary '^passed +build: configure' '^passed +build: compile' "^passed +$stage: "
  [[ ! -e $scratch/gpu/stage_quick ]] || fail "$stage built more than it needs."
done

echo "A compile error and a failed test are named, and the later stages still run"
BROKEN=stage_quick FAILING=stage_tests check 1
expect summary '^FAILED +build: compile' 'of_stage_quick Not Run$' '^FAILED +tests: ctest' \
  'of_stage_tests Failed$' '^passed +sanitize: ctest'
expect tests 'stage_tests ran'

echo "A build that hangs is stopped"
NEVER_BUILT=stage_quick check 1 --seconds 4 quick
expect summary '^OUT OF TIME build: compile'

echo "The logs survive SIGKILL in the middle of a stage"
start_afresh
HANGING=stage_tests "$script" --logs "$logs" >"$scratch/output" 2>&1 &
until [[ -s $scratch/hanging ]]; do
  kill -0 $! || fail "gpu-check ended before the second stage."
  sleep 0.1
done
kill -KILL $! "$(<"$scratch/hanging")"
wait $! 2>/dev/null || true
expect summary '^passed +quick: ctest' '^UNFINISHED +tests: ctest' '^NOT STARTED sanitize'
expect build '41 s of CPU for heavy.cu'

echo "A host with no GPU fails"
stand_in nvidia-smi <<<'echo "No devices were found" && exit 6'
check 1
grep -q 'found no GPU.*No devices were found' "$scratch/output" || fail "the cause is not named."
