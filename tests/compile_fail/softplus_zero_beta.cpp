// error: Softplus needs a Beta other than 0
// shows: Shape<3>
#include "lamina/layers/activations.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Softplus<Beta<0.0>>, Shape<3>> model; }
