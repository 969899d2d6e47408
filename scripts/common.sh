# shellcheck shell=bash
# The other scripts share these functions, which find and install what is missing, build, and run
# tests. They must work in bash 3.2, which macOS has. These variables of the environment affect them:
#
# LAMINA_BUILD_DIR            where everything is built (default: build/ in the repository)
# LAMINA_FASHION_MNIST        the folder with its four files (default: Debian's, or a download)
# CMAKE_BUILD_PARALLEL_LEVEL  how many jobs run at once (default: what cores and memory allow)

root=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_root=${LAMINA_BUILD_DIR:-$root/build}
[[ $build_root == /* ]] || build_root=$PWD/$build_root
missing_packages=()
# As GLIBC_TUNABLES, this gives malloc transparent huge pages, which makes the compilers faster.
huge_pages=glibc.malloc.hugetlb=1

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# usage: want WHAT PACKAGES TEST...
# On Debian and Ubuntu, this marks a package for install_missing, unless the command TEST succeeds.
# PACKAGES has the names that the package goes by, separated by spaces. The first one that apt offers
# is installed.
want() {
  local what=$1 packages=$2
  shift 2
  if has apt-get && ! "$@" >/dev/null 2>&1; then
    say "Missing: $what (package ${packages// / or })"
    missing_packages+=("$packages")
  fi
}

as_root() {
  if [[ $(id -u) == 0 ]]; then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    return 1
  fi
}

# Installs the packages that `want` marked. A failure does not end the script, because CMake can
# download most of them instead.
install_missing() {
  [[ ${#missing_packages[@]} -gt 0 ]] || return 0
  local packages name chosen=()
  as_root apt-get update -qq || true
  for packages in "${missing_packages[@]}"; do
    for name in $packages; do
      if LC_ALL=C apt-cache policy "$name" 2>/dev/null | grep 'Candidate: [0-9]' >/dev/null; then
        chosen+=("$name")
        continue 2
      fi
    done
    say "apt does not offer ${packages// / or }"
  done
  missing_packages=()
  [[ ${#chosen[@]} -gt 0 ]] || return 0

  say "Installing ${chosen[*]}"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${chosen[@]}" ||
    say "Could not install them. As root, run: apt-get install ${chosen[*]}"
}

# CXX may hold a launcher or flags as well as the compiler.
has_compiler() {
  local compiler=${CXX:-c++}
  has "${compiler%% *}"
}

want_build_tools() {
  want "a C++ compiler" g++ has_compiler
  want CMake cmake has cmake
  want make make has make
  want Eigen libeigen3-dev test -d /usr/include/eigen3
  want zlib zlib1g-dev test -f /usr/include/zlib.h
}

want_catch2() { want Catch2 "libcatch2-dev catch2" test -d /usr/include/catch2; }

# The example fine_tune and the readers of images need these packages.
want_image_tools() {
  want stb_image libstb-dev test -f /usr/include/stb/stb_image.h
  want CLI11 libcli11-dev test -d /usr/include/CLI
}

# The tokeniser of the examples in examples/published/ needs these packages.
want_text_tools() {
  want "JSON for Modern C++" nlohmann-json3-dev test -d /usr/include/nlohmann
  want ICU libicu-dev test -d /usr/include/unicode
}

want_clang() {
  want Clang clang-19 has clang++-19
}

want_mpi() {
  want "MPI's headers" libopenmpi-dev has mpicxx
  want mpirun openmpi-bin has mpirun
}

packaged_fashion_mnist=/usr/share/datasets/fashion-mnist

want_fashion_mnist() {
  want Fashion-MNIST dataset-fashion-mnist test -d "${LAMINA_FASHION_MNIST:-$packaged_fashion_mnist}"
}

# Prints the folder that has Fashion-MNIST, after downloading it if there is none. The files are
# unpacked, for a build without zlib.
fashion_mnist() {
  local archive folder=${LAMINA_FASHION_MNIST:-$packaged_fashion_mnist}
  if [[ -z ${LAMINA_FASHION_MNIST:-} && ! -d $folder ]]; then
    folder=$build_root/fashion-mnist
    cmake -D "FOLDER=$build_root/downloads" -P "$root/cmake/fashion_mnist.cmake" >&2 || return
    mkdir -p "$folder"
    for archive in "$build_root"/downloads/*-ubyte.gz; do
      gzip -dc "$archive" >"$folder/$(basename "$archive" .gz)" || return
    done
  fi
  (CDPATH='' cd "$folder" && pwd)
}

has_cuda_toolkit() { has nvcc || [[ -x ${CUDAToolkit_ROOT:-/usr/local/cuda}/bin/nvcc ]]; }

require_build_tools() {
  has_compiler || die "found no ${CXX:-C++ compiler}. Install g++ 12, Clang 14 or a later one."
  has cmake || die "found no cmake. Install CMake 3.21 or later."
  has make || [[ -n ${CMAKE_GENERATOR:-} ]] || die "found no make. Install it."
}

# Prints the memory that is free to use, in MiB, or nothing if that is unknown.
memory_mib() {
  {
    awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo || true
    {
      cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes || true
      sysctl -n hw.memsize || true
    } | awk '/^[0-9]+$/ && $1 < 2 ^ 50 { print int($1 / 1048576) }'
  } 2>/dev/null | sort -n | sed -n 1p
}

# Prints how many compilers to run at once: one for each core, if each can have 2 GiB.
job_count() {
  local count memory
  count=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
  memory=$(memory_mib)
  if [[ -n $memory ]] && ((memory / 2048 < count)); then count=$((memory / 2048)); fi
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((count > 1 ? count : 1))}"
}

# usage: configure PRESET FOLDER [CMAKE_OPTION...]
# A new folder uses Ninja if it is installed. Unlike make, Ninja compiles a program while the
# libraries that it links are still being built, which keeps every core busy.
configure() {
  if has ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  cmake -S "$root" --preset "$1" -B "$2" "${@:3}"
}

# usage: build FOLDER [TARGET...]
build() {
  local folder=$1
  shift
  GLIBC_TUNABLES=$huge_pages cmake --build "$folder" --parallel "$(job_count)" --target "${@:-all}"
}

# usage: run_tests FOLDER [CTEST_OPTION...]
run_tests() {
  ctest --test-dir "$1" --parallel "$(job_count)" \
    --output-on-failure --no-tests=error --timeout 900 "${@:2}"
}

# usage: install_pytorch PREFIX
# Installs what the scripts in tests/interop/ need, unless the folder PREFIX exists.
install_pytorch() {
  [[ -d $1 ]] ||
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge \
      python=3.12 pytorch-cpu safetensors numpy timm scikit-learn tensorboard pillow
}

# usage: install_importer VENV
# Installs the ONNX importer and pytest as a user would, in a virtual environment.
install_importer() {
  want "Python's venv" python3-venv python3 -c 'import ensurepip'
  install_missing
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "$root/importer[test]"
}
