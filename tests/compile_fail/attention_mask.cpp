// error: MultiheadAttention takes no other input but a padding mask
// shows: Shape<7>
#include "lamina/layers/attention/multihead_attention.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

using In = Inputs<Named<"x", Shape<5, 6>>, Named<"padding", Of<std::uint8_t, Shape<7>>>>;

int main() { const Model<MultiheadAttention<2>, In> model; }
