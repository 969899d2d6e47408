// error: MaxPool2d needs a kernel no larger than its padded input
// shows: Shape<8, 1, 1>
#include "lamina/lamina.hpp"

using namespace lamina;

using Stage = Sequential<Residual<Sequential<Conv2d<8, 3, Padding<1>>, ReLU>>, MaxPool2d<2>>;
using Net = Sequential<Sequential<Repeat<5, Stage>>, Conv2d<4, 9>, Flatten, Linear<10>>;

int main() {
  Model<Net, Shape<8, 8, 8>> model{Seed{1}};
  const Batch<Shape<8, 8, 8>> x(2);
  Trainer trainer{model, MSELoss{}, SGD{}};
  trainer.step(x, Batch<Shape<10>>(2));
  const Batch<Shape<10>> y = model.predict(x);
  const auto logits = model.predict(x);
  std::cout << argmax<1>(logits) << logits * 2.0F << logits(0, 0);
  std::array<float, 10> scores{};
  Predictor{model}(x[0], scores);
  save(model, "model.safetensors");
}
