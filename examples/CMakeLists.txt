# Each file is a program, built from include/ as NAME and from the single header as
# NAME_single_header.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  lamina_add_program(${name} "${source}")

  add_executable(${name}_single_header "${source}")
  target_link_libraries(${name}_single_header
                        PRIVATE lamina::single_header lamina_warnings lamina_native)
  # clang-tidy would check a file once for each of its compile commands.
  set_target_properties(${name}_single_header PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()
