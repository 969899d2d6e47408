// error: TransformerEncoderLayer needs a number of heads that divides the width
// shows: Shape<5, 6>
#include "lamina/model/model.hpp"
#include "lamina/network/transformer.hpp"

using namespace lamina;

int main() { const Model<TransformerEncoderLayer<4>, Shape<5, 6>> model; }
