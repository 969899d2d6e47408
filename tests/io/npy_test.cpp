#include "lamina/io/numpy/npy.hpp"

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "support/catch.hpp"

namespace npy_test {

using namespace lamina;
using namespace sample_files;

template <class T = float, class S = Shape<>>
std::vector<T> loaded(const std::string& bytes) {
  const Scratch scratch;
  return values_of(load_npy<Batch<S, Cpu, T>>(scratch.write("array.npy", bytes)));
}

template <class T = float>
void check_refused(const std::string& bytes, const std::string& cause) {
  CHECK_THROWS_WITH(loaded<T>(bytes), Contains("array.npy: ") && Contains(cause));
}

TEST_CASE("An npy file in Fortran order is put in row-major order") {
  const std::string stored = bytes_of<float>({1, 4, 2, 5, 3, 6});
  CHECK(loaded<float, Shape<3>>(npy("'<f4'", "(2, 3)", stored, true)) ==
        std::vector<float>{1, 2, 3, 4, 5, 6});
  CHECK(loaded<float, Shape<2, 2>>(npy("'|u1'", "(2, 2, 2)", {0, 4, 2, 6, 1, 5, 3, 7}, true)) ==
        std::vector<float>{0, 1, 2, 3, 4, 5, 6, 7});
}

TEST_CASE("An npy file gives and takes a dynamic extent on any axis") {
  const Scratch scratch;
  const auto path = scratch / "array.npy";
  save_npy(Batch<Shape<1, dynamic>>{{{1, 2, 3}}, {{4, 5, 6}}}, path);
  CHECK(load_npy<Batch<Shape<dynamic, dynamic>>>(path)(1, 0, 2) == 6);
  CHECK(load_npy<Batch<Shape<dynamic, 1>>>(path)(1, 2, 0) == 6);
  CHECK_THROWS_WITH((load_npy<Tensor<Shape<3, dynamic>>>(path)),
                    Contains("has shape [2, 1, 3], not [3, dynamic]"));
}

TEST_CASE("An npy file keeps booleans, and gives them for 0 and 1 only") {
  using Mask = Batch<Shape<>, Cpu, bool>;
  const Scratch scratch;
  save_npy(Mask{false, true}, scratch / "mask.npy");
  CHECK_THAT(read_file(scratch / "mask.npy"), Contains("'|b1'"));
  const auto mask = load_npy<Mask>(scratch / "mask.npy");
  CHECK((!mask(0) && mask(1)));
  CHECK_THROWS_WITH(load_npy<Mask>(scratch.write("bytes.npy", npy("'|u1'", "(2,)", {1, 2}))),
                    Contains("element 1 is 2 in U8, which BOOL cannot hold"));
}

TEST_CASE("An npy file may have any version, byte order and order of keys") {
  const char version = GENERATE('\1', '\2', '\3');
  CHECK(loaded(npy("'>i2'", "(2,)", "\1\2\xFF\xFE", false, version)) ==
        std::vector<float>{258, -2});
  CHECK(loaded(npy_with(R"({"shape":(1L,),"fortran_order":False,"descr":"<f2"})", {0, 0x3E},
                        version)) == std::vector<float>{1.5});
}

TEST_CASE("An npy value is converted from or to an integer only if it stays the same") {
  const auto real = [](double value) { return npy("'<f8'", "(1,)", bytes_of({value})); };
  const auto whole = [](std::int64_t value) { return npy("'<i8'", "(1,)", bytes_of({value})); };
  CHECK(loaded(real(0.5)) == std::vector<float>{0.5});
  CHECK(loaded<std::int64_t>(real(-3)) == std::vector<std::int64_t>{-3});
  check_refused(whole(16'777'217), "element 0 is 16777217 in I64, which F32 cannot hold exactly");
  check_refused(whole((std::numeric_limits<std::int64_t>::max)()), "cannot hold");
  check_refused<std::int64_t>(real(2.5), "cannot hold");
  check_refused<std::int64_t>(real(0x1p63), "cannot hold");
  check_refused<std::int64_t>(npy("'<u8'", "(1,)", std::string(8, '\xFF')), "cannot hold");
  check_refused<std::uint8_t>(whole(-1), "cannot hold");
}

TEST_CASE("An npy file of float64 is rounded to float, and overflow is an error") {
  const auto real = [](double value) { return npy("'<f8'", "(1,)", bytes_of({value})); };
  const std::string tenths = bytes_of<double>({0, 0.1, 0.2, 0.3, 0.4, 0.5});
  CHECK(loaded<float, Shape<3>>(npy("'<f8'", "(2, 3)", tenths)) ==
        std::vector<float>{0, 0.1F, 0.2F, 0.3F, 0.4F, 0.5F});
  CHECK(loaded(real(1e-300)) == std::vector<float>{0});
  CHECK(loaded(real(3.4028235e38)) == std::vector{(std::numeric_limits<float>::max)()});
  CHECK(loaded(real(-std::numeric_limits<double>::infinity())) ==
        std::vector{-std::numeric_limits<float>::infinity()});
  check_refused(real(3.4028236e38), "element 0 is 3.4028236e+38 in F64, which F32 cannot hold");
  check_refused(real(-1e300), "cannot hold");
}

TEST_CASE("An npy file may have more or fewer axes of one element") {
  const auto shaped = [](const char* shape) { return npy("'|u1'", shape, {1, 2, 3, 4}); };
  const std::vector<float> values{1, 2, 3, 4};
  CHECK(loaded<std::int64_t>(shaped("(4, 1)")) == std::vector<std::int64_t>{1, 2, 3, 4});
  CHECK(loaded<float, Shape<1>>(shaped("(4,)")) == values);
  CHECK(loaded<float, Shape<1, 2, 2>>(shaped("(1, 2, 2)")) == values);
  CHECK(loaded<float, Shape<1, 2, 2>>(shaped("(1, 2, 2, 1)")) == values);
  check_refused(shaped("(1, 4)"), "shape [1, 4], not [dynamic]");
  check_refused(npy("'|u1'", "()", "a"), "shape [], not [dynamic]");
}

TEST_CASE("A bad npy file is refused before anything is allocated") {
  check_refused(npy("'<f4'", "(2147483648,)", "abcd"), "truncated: its header claims shape");
  check_refused(npy("'<f4'", "(4294967296, 4294967296)", ""), "too large");
  check_refused(npy("'<f4'", "(1,)", "abcde"), "trailing bytes");
  check_refused(npy("'<f4'", "(1, 2)", "abcdefgh"), "shape [1, 2], not [dynamic]");
  check_refused(npy("'<f4'", "(-1,)", ""), "not a count");
  check_refused(npy("'|O'", "(1,)", ""), "Python objects");
  check_refused(npy("'<c8'", "(0,)", ""), "\"<c8\"");
  check_refused(npy("'<f4'", "(0,)", "", false, 4), "version is 4.0");
  check_refused(npy("'<f4'", "(0,)", "").substr(0, 20), "claims a header of");
  check_refused(npy_with("{'descr': '<f4', 'shape': ()}"), "no \"fortran_order\"");
  check_refused(npy_with("{'shape': (), 'shape': ()}"), "repeats");
  check_refused("PK\3\4", "npz");
  check_refused("1,2", "not an npy file");
}

TEST_CASE("Tensors and views are saved as NumPy saves them, and make a data set") {
  const Scratch scratch;
  const Batch<Shape<2>> x{{1, 2}, {3, 4}, {5, 6}};
  save_npy(x.slice(1, 3), scratch / "x.npy");
  save_npy(Labels{7, 8}, scratch / "y.npy");
  const std::string header = "{'descr': '<i8', 'fortran_order': False, 'shape': (2,), }";
  CHECK(read_file(scratch / "y.npy") ==
        npy_with(header + std::string(60, ' ') + '\n', bytes_of<std::int64_t>({7, 8})));
  const auto again = load_npy<Batch<Shape<2>>>(scratch / "x.npy");
  CHECK(values_of(again) == std::vector<float>{3, 4, 5, 6});
  CHECK(TensorDataset{again, load_npy<Labels>(scratch / "y.npy")}.size() == 2);
}

}  // namespace npy_test
