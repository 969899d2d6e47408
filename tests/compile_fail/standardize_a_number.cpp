// error: Standardize needs an input with one axis or more
// shows: Shape<>
#include "lamina/layers/standardize.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Standardize<>, Shape<>> model; }
