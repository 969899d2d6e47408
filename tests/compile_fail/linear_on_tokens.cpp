// error: layer_needs_another_number_or_type_of_inputs<Linear<4>
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

using namespace lamina;

int main() { const Model<Linear<4>, Of<std::int64_t, Shape<7>>> model; }
