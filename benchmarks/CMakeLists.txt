add_executable(lamina_benchmark main.cpp)
target_link_libraries(lamina_benchmark PRIVATE lamina::lamina)
target_compile_definitions(lamina_benchmark PRIVATE
  "LAMINA_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

# For timing the compiler by itself, one word a line.
separate_arguments(words NATIVE_COMMAND "${CMAKE_CXX_COMPILER_ARG1}")
lamina_write_flags(compiler.txt "${CMAKE_CXX_COMPILER}" ${words})
