// Element types, shapes and the borrowed view of a tensor that every layer passes around.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace oea {

// Bad input. The message names the operand, what was given and what would fit.
struct Refusal : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};
struct TypeRefusal : Refusal {
  using Refusal::Refusal;
};

// Spelled as in ml_dtypes. `none` marks an absent optional operand.
enum class Type : uint8_t {
  none,
  boolean,
  int4,
  uint4,
  int8,
  uint8,
  int32,
  int64,
  uint64,
  float4_e2m1fn,
  float8_e4m3fn,
  float8_e5m2,
  float8_e8m0fnu,
  hifloat8,
  float16,
  bfloat16,
  float32,
  // No operator takes these. They are here so that a refusal can name them.
  float64,
  int16,
  uint16,
  uint32,
};

int bit_width(Type type);
const char* name_of(Type type);
Type type_named(std::string_view name);  // none for an unknown name

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// Before a run, a dimension or the rank itself may be unknown. A shape never allocates.
class Shape {
 public:
  static constexpr int kMaxRank = 10;
  static constexpr int64_t kUnknown = -1;
  static constexpr int64_t kMaxCount = int64_t{1} << 56;  // so that a size in bits fits int64

  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : Shape(dims.begin(), dims.end()) {}
  Shape(const int64_t* first, const int64_t* last) {
    for (; first != last; ++first) push_back(*first);
  }
  static Shape unranked() {
    Shape shape;
    shape.ranked_ = false;
    return shape;
  }

  bool ranked() const { return ranked_; }
  bool known() const { return ranked_ && std::find(begin(), end(), kUnknown) == end(); }
  int rank() const { return rank_; }
  // A negative axis counts from the end.
  int64_t operator[](int axis) const { return dims_[axis < 0 ? axis + rank_ : axis]; }
  int64_t& operator[](int axis) { return dims_[axis < 0 ? axis + rank_ : axis]; }
  const int64_t* begin() const { return dims_; }
  const int64_t* end() const { return dims_ + rank_; }
  Shape without_last(int axes = 1) const { return {begin(), end() - axes}; }
  void push_back(int64_t dim) {
    if (rank_ == kMaxRank || dim < kUnknown) refuse_axis(dim);
    dims_[rank_++] = dim;
  }
  int64_t count() const;  // kUnknown unless known(); refuses dimensions whose product, zeros aside, passes kMaxCount
  std::string text() const;

  bool operator==(const Shape& other) const {
    return ranked_ == other.ranked_ && std::equal(begin(), end(), other.begin(), other.end());
  }
  bool operator!=(const Shape& other) const { return !(*this == other); }

 private:
  [[noreturn]] void refuse_axis(int64_t dim) const;

  int64_t dims_[kMaxRank] = {};
  int rank_ = 0;
  bool ranked_ = true;
};

// Dense and row-major. Four-bit elements are packed two to a byte, low half first, with no padding between rows.
struct Tensor {
  Type type = Type::none;
  Shape shape;
  const void* data = nullptr;

  explicit operator bool() const { return type != Type::none; }
  size_t bytes() const { return static_cast<size_t>(ceil_div(shape.count() * bit_width(type), 8)); }
  template <class Element>
  const Element* as() const {
    return static_cast<const Element*>(data);
  }
};

// A node's inputs by slot. Slots past the end are absent.
class Inputs {
 public:
  Inputs(const Tensor* tensors, size_t count) : tensors_(tensors), count_(static_cast<int>(count)) {}
  int size() const { return count_; }
  const Tensor& operator[](int slot) const {
    static const Tensor absent;
    return slot >= 0 && slot < count_ ? tensors_[slot] : absent;
  }

 private:
  const Tensor* tensors_;
  int count_;
};

}  // namespace oea
