// Prints the number of threads that Lamina would use.
#include <iostream>

#include "lamina/core/threads.hpp"

int main() { std::cout << lamina::get_num_threads() << '\n'; }
