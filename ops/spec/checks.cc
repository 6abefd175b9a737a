#include "ops/spec/checks.h"

#include <cstdio>

namespace oea {

bool may_equal(const Shape& a, const Shape& b) {
  if (!a.ranked() || !b.ranked()) return true;
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](int64_t x, int64_t y) { return may_equal(x, y); });
}

bool may_be_single(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](int64_t dim) { return may_equal(dim, 1); });
}

bool may_be_row(const Shape& shape, int64_t length) {
  if (!shape.ranked()) return true;
  return shape.rank() > 0 && may_equal(shape[-1], length) && may_be_single(shape.without_last());
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  if (!a.ranked() || !b.ranked()) return Shape::unranked();
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = -shorter.rank(); axis < 0; ++axis) {
    const int64_t other = shorter[axis];
    int64_t& dim = result[axis];
    if (other == 1) continue;
    if (dim != 1 && !may_equal(dim, other)) return std::nullopt;
    dim = dim == 1 ? other : first_known(dim, other);
  }
  return result;
}

std::string message_part(Dim dim) { return dim.value == kUnknown ? "?" : std::to_string(dim.value); }

std::string message_part(Quoted quoted) {
  constexpr size_t kLongest = 64;
  std::string text = "'";
  for (char letter : quoted.text.substr(0, kLongest)) text += letter >= ' ' && letter <= '~' ? letter : '?';
  return text + (quoted.text.size() > kLongest ? "...'" : "'");
}

std::string message_part(TypeSet types) {
  std::string text;
  int listed = 0;
  for (int index = static_cast<int>(Type::float32); index > 0; --index) {
    const Type type = static_cast<Type>(index);
    if (!types.has(type)) continue;
    text = name_of(type) + std::string(listed == 0 ? "" : listed == 1 ? " or " : ", ") + text;
    ++listed;
  }
  return text;
}

std::string message_part(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.9g", value);
  return text;
}

void check_rank(const char* name, const Shape& shape, int least, int most) {
  if (!shape.ranked() || (shape.rank() >= least && shape.rank() <= most)) return;
  if (least == most) refuse(name, " has shape ", shape, "; expected rank ", least);
  refuse(name, " has shape ", shape, "; expected rank ", least, " to ", most);
}

void check_dim(const char* name, int64_t dim) {
  if (dim > kMaxDim) refuse(name, " is ", dim, "; expected at most ", kMaxDim);
}

void check_shape(const char* name, const Shape& shape, const Shape& expected, const char* axes) {
  if (!may_equal(shape, expected)) refuse(name, " has shape ", shape, "; expected ", axes, " = ", expected);
}

void check_input_count(Inputs inputs, int most) {
  for (int slot = most; slot < inputs.size(); ++slot) {
    if (inputs[slot]) refuse("input ", slot, " is one too many; expected at most ", most, " inputs");
  }
}

}  // namespace oea
