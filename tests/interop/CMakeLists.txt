# The Python scripts of this folder run these programs. The scripts need PyTorch or other packages,
# so .ci/run starts them, and CTest does not.
lamina_add_precompiled_program(exports EXCLUDE_FROM_ALL exports.cpp)
lamina_add_precompiled_program(logs EXCLUDE_FROM_ALL logs.cpp)
lamina_add_precompiled_program(npy EXCLUDE_FROM_ALL npy.cpp)
lamina_add_precompiled_program(scaled EXCLUDE_FROM_ALL scaled.cpp)

# One target stands for them all, so that make builds them in parallel.
add_custom_target(all_interop_programs)
add_dependencies(all_interop_programs exports logs npy scaled own_loop resnet18 tutorial)
if(TARGET fine_tune)
  add_dependencies(all_interop_programs fine_tune)
endif()

add_subdirectory(published)

# check_graphs.py compiles this file itself, with the graphs that it draws. This target is never
# built. It only gives scripts/lint a compile command.
add_library(lint_graphs OBJECT EXCLUDE_FROM_ALL graphs/main.cpp)
target_link_libraries(lint_graphs PRIVATE lamina::lamina lamina_warnings)
