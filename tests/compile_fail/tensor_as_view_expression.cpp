// error: as_view needs elements in memory
#include "lamina/ops/eigen.hpp"

using namespace lamina;

auto f(Eigen::Vector3f& vector) { return as_view(vector + vector); }
