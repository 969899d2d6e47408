# Windows on x86-64, built on Linux with MinGW-w64. CTest runs the programs under Wine.
# Debian: g++-mingw-w64-x86-64-posix and wine; libz-mingw-w64-dev for gzipped data.
# usage: cmake --toolchain cmake/toolchains/mingw-w64.cmake ...
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
# The variant without "posix" has no std::mutex in g++ 12.
find_program(CMAKE_CXX_COMPILER NAMES x86_64-w64-mingw32-g++-posix x86_64-w64-mingw32-g++ REQUIRED)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# An unoptimised network has more functions than a plain object file has sections. And g++ keeps AVX
# registers on the stack as if it were aligned for them, which on Windows it is not.
set(CMAKE_CXX_FLAGS_INIT "-Wa,-mbig-obj -Wa,-muse-unaligned-vector-move")

# The programs need no DLL beside them.
set(CMAKE_EXE_LINKER_FLAGS_INIT -static)
set(ZLIB_USE_STATIC_LIBS ON)

include("${CMAKE_CURRENT_LIST_DIR}/cross_search.cmake")
list(APPEND CMAKE_FIND_ROOT_PATH /usr/x86_64-w64-mingw32)
