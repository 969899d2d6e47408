# Clang with its own standard library. Debian: clang-19, libc++-19-dev and libc++abi-19-dev.
# usage: cmake --toolchain cmake/toolchains/clang-libc++.cmake ...
find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ REQUIRED)
set(CMAKE_CXX_FLAGS_INIT -stdlib=libc++)
