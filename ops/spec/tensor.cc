#include "ops/spec/tensor.h"

#include <iterator>

#include "ops/spec/checks.h"

namespace oea {
namespace {

struct TypeRow {
  const char* name;
  int bits;
};

// In the order of Type.
constexpr TypeRow kTypes[] = {
    {"none", 0},          {"bool", 8},        {"int4", 4},           {"uint4", 4},    {"int8", 8},
    {"uint8", 8},         {"int32", 32},      {"int64", 64},         {"uint64", 64},  {"float4_e2m1fn", 4},
    {"float8_e4m3fn", 8}, {"float8_e5m2", 8}, {"float8_e8m0fnu", 8}, {"hifloat8", 8}, {"float16", 16},
    {"bfloat16", 16},     {"float32", 32},    {"float64", 64},       {"int16", 16},   {"uint16", 16},
    {"uint32", 32},
};
static_assert(std::size(kTypes) == static_cast<size_t>(Type::uint32) + 1);

}  // namespace

int bit_width(Type type) { return kTypes[static_cast<int>(type)].bits; }

const char* name_of(Type type) { return kTypes[static_cast<int>(type)].name; }

Type type_named(std::string_view name) {
  for (size_t index = 0; index < std::size(kTypes); ++index) {
    if (name == kTypes[index].name) return static_cast<Type>(index);
  }
  return Type::none;
}

void Shape::refuse_axis(int64_t dim) const {
  if (dim < kUnknown) refuse("a shape has the negative dimension ", dim);
  refuse("a tensor has more than ", kMaxRank, " dimensions");
}

int64_t Shape::count() const {
  int64_t product = 1;
  bool empty = false, unknown = !ranked_;
  for (int64_t dim : *this) {
    empty |= dim == 0;
    unknown |= dim == kUnknown;
    if (dim > 0 && (__builtin_mul_overflow(product, dim, &product) || product > kMaxCount)) {
      refuse("shape ", *this, " is too large: a tensor holds at most 2^56 elements");
    }
  }
  return unknown ? kUnknown : empty ? 0 : product;
}

std::string Shape::text() const {
  if (!ranked_) return "[...]";
  std::string text = "[";
  for (int axis = 0; axis < rank_; ++axis) {
    if (axis > 0) text += ", ";
    text += message_part(Dim{dims_[axis]});
  }
  return text + "]";
}

}  // namespace oea
