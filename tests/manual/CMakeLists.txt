# These tests check the manual. Each code sample of a page must also be in a source file, those files
# must compile, every link must resolve, and the tutorial's commands must work.

file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/*.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  lamina_add_script_test(manual/samples_of_${name} samples.cmake "PAGE=${page}")
endforeach()

if(LAMINA_ALL_TESTS)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  # With the declarations in precompiled.hpp, the samples need not instantiate the kernels.
  add_syntax_test(manual/compiles OPTIONAL_PARTS
                  SOURCES "${PROJECT_SOURCE_DIR}/src/precompiled.hpp" ${sources})
endif()

lamina_add_script_test(manual/links links.cmake)

# The tutorial's commands are for a POSIX shell.
if(UNIX AND NOT CMAKE_CROSSCOMPILING)
  lamina_add_script_test(manual/tutorial run_tutorial.cmake "PROGRAM=$<TARGET_FILE:tutorial>"
    "PAGE=${PROJECT_SOURCE_DIR}/docs/tutorial.md" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch")
endif()
