// error: Standardize takes no option but Dim
// shows: Shape<3>
#include "lamina/layers/standardize.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<Standardize<NoBias>, Shape<3>> model; }
