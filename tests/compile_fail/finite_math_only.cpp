// flag: -ffinite-math-only
// error: Add -fno-finite-math-only
#include "lamina/core/tensor.hpp"

int main() {}
