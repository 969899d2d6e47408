#include "lamina/core/access.hpp"

#include <string_view>
#include <type_traits>

#include "lamina/core/error.hpp"
#include "lamina/core/requirement.hpp"
#include "support/catch.hpp"

namespace access_test {
using namespace lamina;
using detail::PartAccess;

struct Hidden {
  int count = 0;

 private:
  friend PartAccess;

  static constexpr std::string_view name = "Hidden";
  void fields(auto&& keep) { keep("count", count); }
  void validate() const {
    if (count < 0) detail::fail("a negative count");
  }
  template <class Got>  // a name that LAMINA_NEEDS must leave to its user
  static constexpr auto requirements() {
    return LAMINA_NEEDS(std::is_integral_v<Got>, "Hidden needs an integer");
  }
};
struct Derived : Hidden {};
struct Bare {
  std::string_view name{};  // of this one, and not of its kind
};

static_assert(std::is_aggregate_v<Hidden>);
static_assert(detail::name_of<Hidden>("none") == "Hidden");
static_assert(detail::name_of<Derived>("none") == "Hidden");
static_assert(detail::name_of<Bare>("none") == "none");
static_assert(!detail::is_unmet<decltype(detail::check_requirements<Hidden, int>())>);
static_assert(detail::is_unmet<decltype(detail::check_requirements<Hidden, float>())>);
static_assert(detail::is_unmet<decltype(detail::check_requirements<Derived, float>())>);
static_assert(!detail::is_unmet<decltype(detail::check_requirements<Bare, float>())>);

TEST_CASE("The library reaches a part's private members") {
  Derived part{{.count = 1}};
  CHECK_NOTHROW(detail::validate_part(part));
  CHECK_NOTHROW(detail::validate_part(Bare{}));
  PartAccess::fields(part, [](std::string_view /*name*/, int& count) { count = -1; });
  CHECK_THROWS_AS(detail::validate_part(part), Error);
}

}  // namespace access_test
