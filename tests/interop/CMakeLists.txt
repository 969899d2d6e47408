# The programs that the scripts of this folder run. The scripts need PyTorch or other Python
# packages, so .ci/run starts them and CTest does not.
lamina_add_program(exports EXCLUDE_FROM_ALL exports.cpp)
lamina_add_program(logs EXCLUDE_FROM_ALL logs.cpp)
lamina_add_program(npy EXCLUDE_FROM_ALL npy.cpp)
lamina_add_program(scaled EXCLUDE_FROM_ALL scaled.cpp)

# One target, so that make builds them side by side.
add_custom_target(all_interop_programs)
add_dependencies(all_interop_programs exports logs npy scaled own_loop resnet18 tutorial)
if(TARGET fine_tune)
  add_dependencies(all_interop_programs fine_tune)
endif()
