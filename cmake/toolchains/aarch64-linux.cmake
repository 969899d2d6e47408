# Linux on AArch64, built on another processor. CTest runs the programs under qemu.
# Debian: g++-aarch64-linux-gnu and qemu-user.
# usage: cmake --toolchain cmake/toolchains/aarch64-linux.cmake ...
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

include("${CMAKE_CURRENT_LIST_DIR}/cross_search.cmake")
list(APPEND CMAKE_FIND_ROOT_PATH /usr/aarch64-linux-gnu)
