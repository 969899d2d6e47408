# This is a user's project, whose rebuilds compiling.py times. That script copies it to a temporary
# folder with the quickstart, and names Lamina's checkout in LAMINA.
cmake_minimum_required(VERSION 3.21)
project(rebuild LANGUAGES CXX)

add_subdirectory("${LAMINA}" lamina)
find_package(Eigen3 CONFIG REQUIRED)

add_executable(quickstart quickstart.cpp)
target_link_libraries(quickstart PRIVATE lamina::precompiled)

add_executable(eigen_product eigen_product.cpp)
target_link_libraries(eigen_product PRIVATE Eigen3::Eigen)
target_compile_features(eigen_product PRIVATE cxx_std_20)
