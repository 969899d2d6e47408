// Trains the same network from the same seed in two files with different instruction sets.
#include <cmath>
#include <iostream>

float train_baseline();
float train_native();

int main() {
  const float baseline = train_baseline();
  const float native = train_native();
  std::cout << "loss " << baseline << " on any x86-64, and " << native << " on this one\n";
  const bool learned = baseline > 0 && baseline < 0.1F;
  const bool agree = std::abs(native - baseline) < 1e-3F * baseline;
  return learned && agree ? 0 : 1;
}
