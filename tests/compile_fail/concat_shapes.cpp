// error: Concat needs inputs whose shapes differ only along Dim
// shows: Shape<2, 7, 8>
#include "lamina/layers/concat.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

using Both = Inputs<Named<"a", Shape<3, 8, 8>>, Named<"b", Shape<2, 7, 8>>>;

int main() { const Model<Concat<>, Both> model; }
