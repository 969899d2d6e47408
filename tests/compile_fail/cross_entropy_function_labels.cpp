// error: cross_entropy needs integer labels
// shows: Shape<-1, 10>
// shows: Shape<-1, 1>
// shows: cross_entropy_function_labels.cpp:10
#include "lamina/trace/functions/losses.hpp"

using namespace lamina;

auto f(Batch<Shape<10>>& logits, Batch<Shape<1>, Cpu, std::int64_t>& labels) {
  return cross_entropy(logits, labels);
}
