// Hands a model to march_library.cpp, which links only if both files have one instruction set.
#include "small_network.hpp"

float hand_over(SmallModel& model) { return train_in_place(model); }

int main() {}
