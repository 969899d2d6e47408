# Checks which static library each user of lamina::precompiled gets, without building one. Then
# checks that a program fails to link with a library whose flags do not suit it.
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

file(COPY "${here}/precompiled_flags/" DESTINATION "${app}")
file(COPY_FILE "${SOURCE}" "${app}/main.cpp")
copy_lamina("${app}")
run("${app}" cmake -S . -B build -DCMAKE_BUILD_TYPE=Debug)

# Each file has the flags of the library that the target of its name links.
foreach(target native same_flags checked header_only)
  file(READ "${app}/build/${target}.txt" ${target})
endforeach()
if(NOT native MATCHES "-march=native" OR native MATCHES "-Wall|ANSWER|_GLIBCXX_DEBUG")
  message(FATAL_ERROR "The library should take -march and nothing else: ${native}")
elseif(NOT same_flags STREQUAL native)
  message(FATAL_ERROR "Equal flags should share a library: ${same_flags} and ${native}")
elseif(NOT checked MATCHES "_GLIBCXX_DEBUG" OR NOT checked MATCHES "-fsanitize=address"
       OR checked MATCHES "-march")
  message(FATAL_ERROR "Another ABI needs a library of its own: ${checked}")
elseif(NOT header_only STREQUAL "")
  message(FATAL_ERROR "lamina::lamina should link no library: ${header_only}")
endif()

# Fails unless the flags of the library that `target` links match `pattern`.
function(expect_flags target pattern)
  file(READ "${app}/build/${target}.txt" flags)
  if(NOT flags MATCHES "${pattern}")
    message(FATAL_ERROR "The library of ${target} should match ${pattern}: ${flags}")
  endif()
endfunction()

expect_flags(optimised "-O2")
expect_flags(grouped "-D _GLIBCXX_DEBUG")
expect_flags(paired "-mllvm;-inline-threshold=9")
expect_flags(always "EIGEN_DONT_ALIGN")
expect_flags(checked "-O1")
expect_flags(folder_macro "_GLIBCXX_USE_CXX11_ABI=0")
expect_flags(importer "[Ee]igen")
file(READ "${app}/build/never.txt" never)
if(never MATCHES "EIGEN_DONT_ALIGN")
  message(FATAL_ERROR "A macro whose condition is false should not reach the library: ${never}")
endif()

# A target's lower -O must not slow down the library of a release build, nor cost another library.
run("${app}" cmake -S . -B build -DCMAKE_BUILD_TYPE=Release)
file(READ "${app}/build/plain.txt" plain)
file(READ "${app}/build/optimised.txt" optimised)
if(NOT optimised STREQUAL plain OR optimised MATCHES "-O2")
  message(FATAL_ERROR "A release build should ignore -O2: ${optimised} and ${plain}")
endif()

file(WRITE "${app}/empty.cpp" "#include \"lamina/src/precompiled.hpp\"\nint main() {}\n")
set(compile "${COMPILER}" -std=c++20 -pthread -I lamina/include -isystem "${EIGEN}")
run("${app}" ${compile} -c lamina/src/flag_check.cpp)
run("${app}" ${compile} -c empty.cpp -O1 -DEIGEN_MAX_ALIGN_BYTES=128)
foreach(check the_same_flags optimisation)
  expect_failure("precompiled_library_needs_${check}" "${app}" ${compile} empty.o flag_check.o)
endforeach()
clean_up()
