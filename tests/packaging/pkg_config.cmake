# Checks pkg-config, after the prefix has moved.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

package_lamina(install)

execute_process(COMMAND pkg-config --exists eigen3 RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  file(WRITE "${scratch}/eigen/eigen3.pc"
       "Name: Eigen3\nDescription: Eigen\nVersion: 3.4.0\nCflags: -I\"${EIGEN}\"\n")
  set(ENV{PKG_CONFIG_PATH} "${scratch}/eigen:$ENV{PKG_CONFIG_PATH}")
endif()

# A tool that reads the flags' quoting can use a path with a space, though the shell cannot.
move_home("another home")
set(pkg_config cmake -E env "PKG_CONFIG_PATH=${prefix}/share/pkgconfig:$ENV{PKG_CONFIG_PATH}"
               pkg-config)
run("${scratch}" ${pkg_config} --exact-version=${VERSION} lamina)
run("${scratch}" ${pkg_config} --cflags lamina)
separate_arguments(flags UNIX_COMMAND "${output}")
file(WRITE "${scratch}/version.cpp" "#include <lamina/core/version.hpp>\n")
run("${scratch}" g++ ${flags} -MM version.cpp)
if(NOT output MATCHES "another. home")
  message(FATAL_ERROR "The flags should lead to the moved headers.")
endif()

move_home(moved)
file(COPY_FILE "${SOURCE}" "${scratch}/quickstart.cpp")
read_sample(pkg_config commands)
if(NOT HAS_ZLIB)
  string(REGEX REPLACE " -DLAMINA_WITH_ZLIB| -lz" "" commands "${commands}")
endif()
file(WRITE "${scratch}/build.sh" "${commands}")
run("${scratch}" sh -ex build.sh)
run_quickstart("${scratch}/my_program")
clean_up()
