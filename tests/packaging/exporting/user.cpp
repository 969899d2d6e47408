// Gets Lamina, Eigen and C++20 only through the library that it links.
#include <iostream>
#include <lamina/lamina.hpp>

int library_version();

int main() {
  const int version = library_version();
  std::cout << version / 10000 << '.' << version / 100 % 100 << '.' << version % 100 << '\n';
  return version == LAMINA_VERSION ? 0 : 1;
}
