// What each Ascend chip takes, and so where a call runs. It needs no CANN and no device.
//
// A call is native when the chip has a mode that computes the same thing once the operands are rearranged without
// loss: transposed, flattened, repeated or widened. Nothing is ever narrowed to fit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/spec/operator.h"

namespace oea {

enum class Chip { a2, a3, a950, a310p };

// From a target (a2, a3, 950, 310p) or a SoC name, in either case. Empty for a chip without quantized products.
std::optional<Chip> chip_named(const std::string& name);
const char* name_of(Chip chip);

// How a mode wants a scale or zero point laid out. Lines are rows of x1 or columns of x2.
struct ScaleForm {
  enum Layout { single, vector, column, lines_by_groups, groups_by_lines, mx_pairs };

  Type type = Type::none;  // none when the mode takes no such operand
  Layout layout = vector;
  int64_t lines_per_value = 1;

  explicit operator bool() const { return type != Type::none; }
  bool grouped() const { return layout > column; }
};

// One row of the vendor's tables, in the one arrangement that we send: x1 as (m, k), and x2 as (n, k) except in A8W4.
struct ProductMode {
  const char* name = "";
  std::vector<Chip> chips;
  std::vector<Type> x1, x2, out, bias;
  ScaleForm x1_scale, x2_scale, x2_zero_point;
  BiasPosition bias_position = BiasPosition::after_scales;  // of a float bias
  int64_t group_k = 0;
  int64_t group_size = 0;  // the argument of that name
  int64_t k_multiple = 1, n_multiple = 1, longest_k = INT32_MAX;
  bool y_offset = false, y_scale = false;
};

// A mode with its types chosen: what one known case checks.
struct ProductForm {
  const ProductMode* mode = nullptr;
  Type x1 = Type::none, x2 = Type::none, out = Type::none, bias = Type::none;
  bool stacked = false;  // both operands have a batch axis

  std::string name() const;
  bool operator==(const ProductForm& other) const;
};

// What is left for the host when the chip is done.
enum class Finish {
  nothing,
  bias,      // the chip gives float32; the host adds the bias and rounds
  epilogue,  // the chip gives int32 sums of signed bytes; the host does the rest
};

struct ProductPlan {
  ProductForm form;
  Finish finish = Finish::nothing;
};

struct QuantForm {
  enum Smoothing { plain, smoothed, experts };

  Type x = Type::none, format = Type::none;
  bool symmetric = true;
  QuantMode mode = QuantMode::pertoken;
  Smoothing smoothing = plain;

  std::string name() const;
  bool operator==(const QuantForm& other) const;
};

const char* name_of(QuantMode mode);

enum class Route { native, int32, cpu };
const char* name_of(Route route);

struct Placement {
  Route route = Route::cpu;
  std::string mode;       // the form that the chip runs
  std::string reason;     // why it is not native
  bool fallback = false;  // the CPU stands in for the chip, as opposed to doing work that is always the host's
};

// The ways in which the chip can run a product, best first. Unknown dimensions are taken to fit.
std::vector<ProductPlan> plans_for(Chip chip, const MatmulDescriptor& product);
Placement placement_of(Chip chip, const MatmulDescriptor& product, const ProductPlan& plan);

// Empty when the chip cannot run this quantization.
std::optional<QuantForm> form_for(Chip chip, const DynamicQuant& op, Inputs inputs);

// Where any call of the domain runs. Refuses a call that does not resolve.
Placement place(Chip chip, const Operator& op, Inputs inputs);

// Every form that the chip is ever sent.
std::vector<ProductForm> product_forms(Chip chip);
std::vector<QuantForm> quant_forms(Chip chip);

}  // namespace oea
