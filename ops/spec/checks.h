// What the resolvers share: sets of types, arithmetic on dimensions that may be unknown, and refusals.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "ops/spec/tensor.h"

namespace oea {

class TypeSet {
 public:
  constexpr TypeSet(std::initializer_list<Type> types) {
    for (Type type : types) bits_ |= 1u << static_cast<int>(type);
  }
  constexpr bool has(Type type) const { return bits_ >> static_cast<int>(type) & 1; }
  constexpr TypeSet operator|(TypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  uint32_t bits_ = 0;
};

constexpr TypeSet kFloatTypes = {Type::float32, Type::float16, Type::bfloat16};
constexpr TypeSet kPackedScaleTypes = {Type::uint64, Type::int64};

constexpr int64_t kUnknown = Shape::kUnknown;
constexpr int64_t kMaxDim = INT32_MAX;  // of an axis that kernels walk: the vendor's limit too

// Whether two dimensions can still turn out equal.
constexpr bool may_equal(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }
constexpr int64_t first_known(int64_t a, int64_t b) { return a != kUnknown ? a : b; }
// For parts of a shape whose count() was accepted.
constexpr int64_t dim_product(int64_t a, int64_t b) { return a == kUnknown || b == kUnknown ? kUnknown : a * b; }
constexpr int64_t dim_ceil_div(int64_t dim, int64_t step) {
  return dim == kUnknown || step == kUnknown ? kUnknown : ceil_div(dim, step);
}
inline int64_t dim_of(const Shape& shape, int axis) { return shape.ranked() ? shape[axis] : kUnknown; }

bool may_equal(const Shape& a, const Shape& b);
bool may_be_single(const Shape& shape);               // one element, at any rank
bool may_be_row(const Shape& shape, int64_t length);  // [length], after any number of ones
std::optional<Shape> broadcast(const Shape& a, const Shape& b);

// Parts of a message. A Dim prints as ? when unknown; Quoted is a user's text, made safe to print.
struct Dim {
  int64_t value;
};
struct Quoted {
  std::string_view text;
};
std::string message_part(Dim dim);
std::string message_part(Quoted quoted);
std::string message_part(TypeSet types);
std::string message_part(double value);
inline std::string message_part(std::string_view text) { return std::string(text); }
inline std::string message_part(Type type) { return name_of(type); }
inline std::string message_part(const Shape& shape) { return shape.text(); }
template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
std::string message_part(Integer value) {
  return std::to_string(value);
}

// The message is built here, so a check that passes allocates nothing.
template <class Error = Refusal, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(const Parts&... parts) {
  std::string message;
  ((message += message_part(parts)), ...);
  throw Error(message);
}

// An operand that may be absent: its type, and that its size can be computed.
inline void check_optional(const char* name, const Tensor& tensor, TypeSet types) {
  if (!tensor) return;
  if (!types.has(tensor.type)) refuse<TypeRefusal>(name, " is ", tensor.type, "; expected ", types);
  tensor.shape.count();
}

inline void check_required(const char* name, const Tensor& tensor, TypeSet types) {
  if (!tensor) refuse(name, " is missing; expected a tensor of ", types);
  check_optional(name, tensor, types);
}

void check_rank(const char* name, const Shape& shape, int least, int most);
void check_dim(const char* name, int64_t dim);
// `axes` names the expected dimensions for the message.
void check_shape(const char* name, const Shape& shape, const Shape& expected, const char* axes);
void check_input_count(Inputs inputs, int most);

}  // namespace oea
