// Trains the same network from the same seed in two files with different instruction sets, and asks
// each how it was built.
#include <cmath>
#include <iostream>
#include <string>

float train_baseline();
float train_native();
std::string describe_baseline();
std::string describe_native();

int main() {
  const float baseline = train_baseline();
  const float native = train_native();
  std::cout << "loss " << baseline << " on any x86-64, and " << native << " on this one\n";
  const bool learned = baseline > 0 && baseline < 0.1F;
  const bool agree = std::abs(native - baseline) < 1e-3F * baseline;

  std::cout << describe_baseline() << "; " << describe_native() << '\n';
  const std::string widest = describe_native().starts_with("AVX2") ? "AVX2" : "AVX-512";
  const bool described =
      describe_baseline() == "SSE2 below " + widest && describe_native() == widest + " below ";
  return learned && agree && described ? 0 : 1;
}
