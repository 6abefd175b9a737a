// A call in a given form, with seeded operands that make every scale, offset and bias matter.
#pragma once

#include <list>
#include <random>

#include "ops/spec/chips.h"
#include "ops/spec/program.h"

namespace oea::ascend {

// A mode rounds these up to what it needs.
struct CaseSize {
  int64_t m = 19, k = 288, n = 72;
};

// A group of one node. Its first input is fed, the others are constant, and all have data.
class KnownCase {
 public:
  KnownCase(const ProductForm& form, CaseSize size);
  KnownCase(const QuantForm& form, CaseSize size);
  KnownCase(const KnownCase&) = delete;

  const Group& group() const { return group_; }

 private:
  void* add_input(int slot, Type type, const Shape& shape);
  void add_outputs(int count);
  float add_codes(int slot, Type format, Type carrier, const Shape& shape);
  void add_numbers(int slot, Type type, const Shape& shape, float low, float high);

  Group group_{{{"known case", {}, {}, {}}}, {}};
  std::list<std::vector<uint8_t>> data_;
  std::minstd_rand random_;
};

}  // namespace oea::ascend
