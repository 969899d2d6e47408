// error: Standardize needs a Dim that its input has
// shows: Shape<3>
#include "lamina/layers/standardize.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Standardize<Dim<0>>, Shape<3>> model; }
