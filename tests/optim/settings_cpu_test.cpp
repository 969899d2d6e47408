#include <cmath>
#include <limits>

#include "lamina/optim/adadelta.hpp"
#include "lamina/optim/adagrad.hpp"
#include "lamina/optim/rmsprop.hpp"
#include "support/catch.hpp"

namespace settings_cpu_test {

using namespace lamina;

template <concepts::Optimizer O>
void check_refused(double O::* setting, double value, const char* message) {
  O optimizer;
  optimizer.*setting = value;
  CHECK_THROWS_WITH(detail::validate_part(optimizer), Contains(message));
}

TEST_CASE("RMSprop, Adagrad and Adadelta refuse a setting that is out of range") {
  const double bad = GENERATE(-0.5, std::numeric_limits<double>::quiet_NaN());
  for (const auto setting :
       {&RMSprop::lr, &RMSprop::alpha, &RMSprop::eps, &RMSprop::weight_decay, &RMSprop::momentum}) {
    check_refused(setting, bad, "RMSprop needs");
  }
  for (const auto setting : {&Adagrad::lr, &Adagrad::lr_decay, &Adagrad::weight_decay,
                             &Adagrad::initial_accumulator_value, &Adagrad::eps}) {
    check_refused(setting, bad, "Adagrad needs");
  }
  for (const auto setting :
       {&Adadelta::lr, &Adadelta::rho, &Adadelta::eps, &Adadelta::weight_decay}) {
    check_refused(setting, bad, "Adadelta needs");
  }
  check_refused(&RMSprop::alpha, 1.5, "alpha to be from 0 to 1, not 1.5");
  check_refused(&Adadelta::rho, 1.5, "rho to be from 0 to 1, not 1.5");
}

TEST_CASE("Centered RMSprop stays finite when a gradient never changes") {
  const detail::CenteredRmspropRule<float> rule{{.lr = 1e-2F,
                                                 .alpha = 0.7F,
                                                 .one_minus_alpha = 0.3F,
                                                 .eps = 1e-3F,
                                                 .weight_decay = 0,
                                                 .momentum = 0}};
  int negative_variances = 0;
  for (int hundredths = 1; hundredths < 100; ++hundredths) {
    float parameter = 0;
    float square = 0;
    float mean = 0;
    for (int step = 0; step < 100; ++step) {
      rule(parameter, static_cast<float>(hundredths) / 100, square, mean);
    }
    negative_variances += square < mean * mean ? 1 : 0;
    REQUIRE(std::isfinite(parameter));
  }
  CHECK(negative_variances > 0);
}

}  // namespace settings_cpu_test
