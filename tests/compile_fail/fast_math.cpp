// flag: -ffast-math
// error: Add -fno-fast-math
#include "lamina/core/tensor.hpp"

int main() {}
