# CMake keeps a folder's macros out of its targets' properties until it generates the build.
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=0)
add_executable(folder_macro ../main.cpp)
target_link_libraries(folder_macro PRIVATE lamina::precompiled)
