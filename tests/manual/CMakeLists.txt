# The manual's code: each page's samples stand in a source, and these sources compile.

file(GLOB pages CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/*.md" "${PROJECT_SOURCE_DIR}/docs/*.md")
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  lamina_add_script_test(manual/samples_of_${name} samples.cmake "PAGE=${page}")
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_syntax_test(manual/compiles OPTIONAL_PARTS SOURCES ${sources})

lamina_add_script_test(manual/links links.cmake)

# The tutorial's commands are for a POSIX shell.
if(UNIX AND NOT CMAKE_CROSSCOMPILING)
  lamina_add_script_test(manual/tutorial run_tutorial.cmake "PROGRAM=$<TARGET_FILE:tutorial>"
    "PAGE=${PROJECT_SOURCE_DIR}/docs/tutorial.md" "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch")
endif()
