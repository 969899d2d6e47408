// For check_npy.py: loads npy files as tensors of each type, and saves those again.
// usage: npy (TYPE RANK FROM TO)...
#include "lamina/io/numpy/npy.hpp"

#include <cstdint>
#include <iostream>
#include <string_view>

namespace {

using namespace lamina;

template <class T>
void copy_as(std::string_view rank, const char* from, const char* to) {
  if (rank == "0") save_npy(load_npy<Tensor<Shape<>, Cpu, T>>(from), to);
  if (rank == "1") save_npy(load_npy<Batch<Shape<>, Cpu, T>>(from), to);
  if (rank == "3") save_npy(load_npy<Batch<Shape<3, 4>, Cpu, T>>(from), to);
}

}  // namespace

int main(int argc, char** argv) try {
  for (char** job = argv + 1; argv + argc - job >= 4; job += 4) {
    const std::string_view type = job[0];
    if (type == "float32") copy_as<float>(job[1], job[2], job[3]);
    if (type == "float64") copy_as<double>(job[1], job[2], job[3]);
    if (type == "int64") copy_as<std::int64_t>(job[1], job[2], job[3]);
    if (type == "int32") copy_as<std::int32_t>(job[1], job[2], job[3]);
    if (type == "uint8") copy_as<std::uint8_t>(job[1], job[2], job[3]);
  }
} catch (const lamina::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
