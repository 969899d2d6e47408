// error: Fixed needs a word of 2 to 32 bits
#include "lamina/core/fixed.hpp"

lamina::Fixed<8, 12> x;
