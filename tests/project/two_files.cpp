// With other_macros.cpp, a program of two source files that both include all of Lamina.
#include <iostream>

#include "small_network.hpp"

int main() {
  SmallModel model{lamina::Seed{1}};
  const float loss = train_in_place(model);
  std::cout << "loss " << loss << '\n';
  return loss > 0 && loss < 0.1F ? 0 : 1;
}
