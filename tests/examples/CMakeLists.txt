# Each test here trains a workload of examples/ for a few seconds, on a slice of the data. The
# accuracy that a test requires is well below what the workload reaches, and far above the 10% of
# guessing.

# usage: add_workload_test(NAME TARGET [RANKS n] [SETTING=value...])
# run_workload.cmake lists the settings.
function(add_workload_test name target)
  cmake_parse_arguments(PARSE_ARGV 2 given "" RANKS "")
  if(NOT TARGET ${target} OR (given_RANKS AND NOT mpi_environment))
    add_skipped_test(examples/${name} examples "${target} needs CLI11, and MPI if it has ranks")
    return()
  endif()
  if(given_RANKS)
    set(launcher "LAUNCHER=${MPIEXEC_EXECUTABLE}" "RANKS=${MPIEXEC_NUMPROC_FLAG} ${given_RANKS}")
  endif()
  lamina_add_script_test(examples/${name} run_workload.cmake "PROGRAM=$<TARGET_FILE:${target}>"
    "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/${name}" ${launcher} ${given_UNPARSED_ARGUMENTS})
  if(given_RANKS)
    limit_mpi_test(examples/${name} vader)
  endif()
endfunction()

add_workload_test(mlp mlp "FLAGS=--limit 3000 --epochs 3" "REACHES=softmax test:65,mlp test:70")
add_workload_test(lenet lenet "FLAGS=--limit 2400 --epochs 3 --batch-size 32 --lr 0.02"
  REACHES=test:65 WRITES=epoch-3.safetensors,lenet.safetensors,filters.png,curves.svg,logs/events*)
add_workload_test(classic_convnet classic_convnet "FLAGS=--limit 1200 --epochs 3 --batch-size 32"
  REACHES=test:50 RESUMES=ON)

add_workload_test(resnet resnet "FLAGS=--limit 600 --epochs 3 --batch-size 16 --lr 0.03"
  REACHES=test:40 WRITES=resnet-20/model.safetensors,resnet-20/curves.svg,resnet-20/logs/events*)
add_workload_test(resnet_on_cifar resnet "FLAGS=--cifar10 --epochs 4 --batch-size 8 --lr 0.02"
  REACHES=test:90 CIFAR=ON)
foreach(network wrn-16-4 densenet-bc-40)
  add_workload_test(${network} resnet
    "FLAGS=--network ${network} --schedule steps --limit 70 --epochs 3 --batch-size 16 --lr 0.02")
endforeach()

add_workload_test(vae vae "FLAGS=--limit 2400 --epochs 3 --batch-size 32"
  WRITES=vae.safetensors,samples.png)
add_example_test(examples/forward_on_stripes forward forward)
if(LAMINA_EXTRA_TESTS)
  lamina_add_script_test(examples/forward ../project/run_forward.cmake
    "PROGRAM=$<TARGET_FILE:forward>" FASHION_MNIST=ON)
endif()

add_workload_test(distributed_convnet distributed_convnet RANKS 2
  "FLAGS=--limit 1200 --epochs 3 --batch-size 16" REACHES=test:50 RESUMES=ON)
add_workload_test(without_warm_up distributed_convnet RANKS 1
  "FLAGS=--limit 300 --epochs 3 --batch-size 16 --warm-up 0")
add_workload_test(parameter_server parameter_server RANKS 3 "FLAGS=--limit 6000 --epochs 3"
  REACHES=test:65)
add_workload_test(autoencoder_sweep autoencoder_sweep RANKS 2
  "FLAGS=--limit 1200 --epochs 2 --hidden 1000 --dropout 0,0.2"
  "REACHES=pixels test:65,code 1000-[0-9.]+ test:65"
  WRITES=results.csv,costs.svg,1000-0.png,1000-0.2.png)

# These four workloads report their results in other forms, so each has a script of its own.
if(TARGET dqn)
  set(scratch "${CMAKE_CURRENT_BINARY_DIR}/scratch")
  foreach(name dqn fixed_point oscillator transformer)
    lamina_add_script_test(examples/${name} run_${name}.cmake "PROGRAM=$<TARGET_FILE:${name}>"
      "SCRATCH=${scratch}/${name}" "LENET=${scratch}/lenet/runs/lenet/lenet.safetensors")
  endforeach()
  set_tests_properties(examples/lenet PROPERTIES FIXTURES_SETUP lenet_weights)
  set_tests_properties(examples/fixed_point PROPERTIES FIXTURES_REQUIRED lenet_weights)
else()
  foreach(name dqn fixed_point oscillator transformer)
    add_skipped_test(examples/${name} examples "${name} needs CLI11")
  endforeach()
endif()

# The examples with published models are left to scripts/test-slow. Only their tokeniser is tested
# here, and it is compiled once more for that, as one unoptimised file, to keep the build short.
if(TARGET example_tokenizer)
  find_package(nlohmann_json CONFIG REQUIRED)
  find_package(ICU QUIET REQUIRED COMPONENTS i18n uc)
  set(published "${PROJECT_SOURCE_DIR}/examples/published")
  get_target_property(sources example_tokenizer SOURCES)
  list(TRANSFORM sources PREPEND "${published}/")
  join_sources(joined tokenizer.cpp ${sources} "${CMAKE_CURRENT_SOURCE_DIR}/check_tokenizer.cpp")
  add_executable(check_tokenizer "${joined}")
  target_compile_features(check_tokenizer PRIVATE cxx_std_20)
  target_compile_options(check_tokenizer PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)
  target_link_libraries(check_tokenizer
                        PRIVATE nlohmann_json::nlohmann_json ICU::i18n ICU::uc lamina_warnings)
  lamina_add_script_test(examples/tokenizer run_tokenizer.cmake
    "PROGRAM=$<TARGET_FILE:check_tokenizer>" "FIXTURES=${fixtures}/tokenizers"
    "SCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch/tokenizer")
else()
  add_skipped_test(examples/tokenizer examples "the tokeniser needs nlohmann_json and ICU")
endif()
