// error: PositionEmbedding needs a static length, or a positive MaxLength<N>
// shows: Shape<-1, 8>
#include "lamina/layers/embedding.hpp"
#include "lamina/model/model.hpp"

using namespace lamina;

int main() { const Model<PositionEmbedding<>, Shape<dynamic, 8>> model; }
