// The samples of docs/portability.md.
#include <iostream>
#include <lamina/lamina.hpp>

namespace manual::portability {
using namespace lamina;

void report_the_build() {
  std::cout << build_info() << '\n';

  if (!build_info().wider_instruction_set.empty()) std::cerr << "This could run faster.\n";
}

}  // namespace manual::portability
