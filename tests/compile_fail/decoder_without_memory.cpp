// error: TransformerDecoderLayer needs x and a memory of its width
// shows: Shape<5, 6>
#include "lamina/model/model.hpp"
#include "lamina/network/transformer.hpp"

using namespace lamina;

int main() { const Model<TransformerDecoderLayer<2>, Shape<5, 6>> model; }
