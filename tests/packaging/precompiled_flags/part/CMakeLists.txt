string(APPEND CMAKE_CXX_FLAGS " -fsanitize=address")
add_library(checked STATIC ../main.cpp)
target_link_libraries(checked PRIVATE lamina::precompiled)
target_compile_definitions(checked PRIVATE _GLIBCXX_DEBUG)
