// Random calls of the operators, for the tester and the fuzz target alike.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "ops/spec/operator.h"

namespace oea::test {

// Decisions come from a seed, or from a fuzzer's bytes for as long as they last.
class Choices {
 public:
  explicit Choices(uint64_t seed, const uint8_t* bytes = nullptr, size_t size = 0)
      : random_(seed), next_(bytes), end_(bytes + size) {}

  int64_t between(int64_t least, int64_t most);
  bool one_in(int times) { return between(1, times) == times; }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, values.size() - 1)];
  }

  // For the contents of tensors, which would use up a fuzzer's bytes.
  uint64_t noise() { return random_(); }
  float uniform(float least, float most) { return least + (most - least) * (noise() >> 40) * 0x1p-24f; }

 private:
  std::mt19937_64 random_;
  const uint8_t *next_, *end_;
};

struct Array {
  Type type = Type::none;
  Shape shape;
  std::vector<uint8_t> bytes = {};

  Tensor tensor() const { return {type, shape, bytes.data()}; }
  bool operator==(const Array& other) const {
    return type == other.type && shape == other.shape && bytes == other.bytes;
  }
};

struct Operand {
  Array array;
  bool constant = false;
  int previous_output = -1;            // when it is a result of the call before, and `array` has no bytes
  Shape declared = Shape::unranked();  // what is known of a fed operand before the run
};

struct Call {
  std::string op_type;
  Attributes attributes = {};
  std::vector<Operand> inputs = {};

  Operator op() const { return parse_operator(op_type, attributes); }
  std::vector<Tensor> tensors() const;
  std::string text() const;
};

// Each call reads the one before it.
using Chain = std::vector<Call>;

enum class Subject { dynamic_quant, quant_matmul, elementwise, normalize, attention, joined, crowded };
constexpr Subject kSubjects[] = {Subject::dynamic_quant, Subject::quant_matmul, Subject::elementwise,
                                 Subject::normalize,     Subject::attention,    Subject::joined,
                                 Subject::crowded};

// A valid chain with finite values. A large one is worth several threads.
Chain draw_chain(Choices& choices, Subject subject, bool large);

}  // namespace oea::test
