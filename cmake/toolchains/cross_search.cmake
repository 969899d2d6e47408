# Where a cross build looks. Libraries and headers must be the target's, under CMAKE_FIND_ROOT_PATH.
# CMake packages may also be this machine's, so that Eigen, which is only headers, is found.
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE BOTH)
list(APPEND CMAKE_SYSTEM_PREFIX_PATH /usr)
