#include "ops/spec/chips.h"

#include <cctype>
#include <tuple>

#include "ops/spec/chip_modes.h"
#include "ops/spec/formats.h"

namespace oea {
namespace {

constexpr int64_t kLongestAxis = 65535;             // of an operand as it is stored; the 950 has no such limit
constexpr int64_t kLongestSum = INT32_MAX / 16384;  // of byte products that fits int32

template <class Element>
bool has(const std::vector<Element>& list, Element element) {
  return std::find(list.begin(), list.end(), element) != list.end();
}

std::string the(Chip chip) { return std::string("the ") + name_of(chip); }

// The first test that a mode fails. A later one means that the mode came closer, so it gives the better reason.
enum class Miss { formats, chip, zero_points, groups, auxiliaries, out, scale_types, scale_shapes, bias, size, none };

bool converts_exactly(Type from, Type to) {
  switch (to) {
    case Type::float32:
      return from != Type::float8_e8m0fnu;  // its least value is subnormal, and the chip flushes those
    case Type::uint64:
      return from == Type::uint64 || from == Type::int64;
    case Type::float16:
      return from == to || (is_integer(from) && bit_width(from) <= 8);
    default:
      return from == to;
  }
}

bool type_fits(const Grid& given, const ScaleForm& form) {
  if (!given) return form.type != Type::uint64;  // an absent scale is sent as ones
  return form && converts_exactly(given.type, form.type);
}

bool groups_fit(const Grid& given, const ScaleForm& form, const MatmulDescriptor& product, const ProductMode& mode) {
  if (!given || !given.grouped() || given.group_stride == Shape::kUnknown) return true;
  return form.grouped() && (product.group_k <= 0 || product.group_k % mode.group_k == 0);
}

bool lines_fit(const Grid& given, const ScaleForm& form) {
  if (!given) return true;
  if (form.layout == ScaleForm::single) return given.line_stride == 0 && given.batch_stride == 0;
  return given.line_stride == 0 || given.lines_per_value % form.lines_per_value == 0;
}

bool single_row(const MatmulDescriptor& product) { return product.m == 1 && product.x1.batch.count() == 1; }

bool scale_shapes_fit(const ProductMode& mode, const MatmulDescriptor& product) {
  const Grid& x1 = product.x1.scale;
  // Integer modes want a scale for each token. Repeating a single one that DynamicQuantV3 left on the device would
  // cost a round trip, so such calls take the int32 route where there is one.
  const bool shared = x1 && x1.line_stride == 0 && x1.batch_stride == 0 && !single_row(product);
  if (shared && product.x1.format == Type::int8 && product.x2.format == Type::int8 && mode.group_k == 0 &&
      !has(mode.chips, Chip::a310p)) {
    return false;
  }
  return lines_fit(x1, mode.x1_scale) && lines_fit(product.x2.scale, mode.x2_scale);
}

// The type in which the chip takes this call's bias, or none.
Type bias_type(const ProductMode& mode, const MatmulDescriptor& product) {
  const Type given = product.bias.type;
  if (has(mode.bias, given) && given == Type::int32) return given;
  if (given == Type::int32 || product.bias_position != mode.bias_position) return Type::none;
  if (has(mode.bias, given)) return given;
  return has(mode.bias, Type::float32) ? Type::float32 : Type::none;
}

bool host_can_add_bias(const ProductMode& mode, const MatmulDescriptor& product) {
  if (!has(mode.out, Type::float32) || product.bias.type == Type::int32) return false;
  return product.bias_position == BiasPosition::after_scales || product.group_k == 0;
}

// An NZ weight has no axis of length 1.
int64_t shortest_k(Chip chip) { return chip == Chip::a310p ? 2 : 1; }

int64_t longest_k(Chip chip, const ProductMode& mode) {
  if (chip != Chip::a950) return std::min(mode.longest_k, kLongestAxis);
  return is_integer(mode.x1[0]) ? kLongestSum : mode.longest_k;
}

int64_t longest_n(const ProductMode& mode) { return mode.y_offset ? kLongestAxis : INT32_MAX; }

// A scale of one element takes another path through the chip, which cuts it to 19 bits.
int64_t shortest_n(const ProductMode& mode) { return mode.x2_scale.layout == ScaleForm::single ? 1 : 2; }

bool within(int64_t size, int64_t least, int64_t most, int64_t multiple) {
  return size == Shape::kUnknown || (size >= least && size <= most && size % multiple == 0);
}

bool size_fits(Chip chip, const ProductMode& mode, const MatmulDescriptor& product) {
  return within(product.k, shortest_k(chip), longest_k(chip, mode), mode.k_multiple) &&
         within(product.n, shortest_n(mode), longest_n(mode), mode.n_multiple);
}

Miss first_miss(Chip chip, const ProductMode& mode, const MatmulDescriptor& product) {
  const MatmulOperand &x1 = product.x1, &x2 = product.x2;
  if (!has(mode.x1, x1.format) || !has(mode.x2, x2.format)) return Miss::formats;
  // Only MX and T-CG have no ungrouped row, and so also serve a k of one group.
  if (mode.group_k > 0 && product.group_k == 0 && bit_width(mode.x2_scale.type) >= 32) return Miss::formats;
  if (!has(mode.chips, chip)) return Miss::chip;
  if (x1.zero_point || !type_fits(x2.zero_point, mode.x2_zero_point)) return Miss::zero_points;
  if (!groups_fit(x1.scale, mode.x1_scale, product, mode) || !groups_fit(x2.scale, mode.x2_scale, product, mode) ||
      !groups_fit(x2.zero_point, mode.x2_zero_point, product, mode)) {
    return Miss::groups;
  }
  if (mode.y_offset != bool(product.y_offset) || mode.y_scale != bool(product.y_scale)) return Miss::auxiliaries;
  if (!has(mode.out, product.out.type)) return Miss::out;
  if (!type_fits(x1.scale, mode.x1_scale) || !type_fits(x2.scale, mode.x2_scale)) return Miss::scale_types;
  if (mode.y_scale && !converts_exactly(product.y_scale.type, Type::uint64)) return Miss::scale_types;
  if (!scale_shapes_fit(mode, product)) return Miss::scale_shapes;
  if (product.bias && bias_type(mode, product) == Type::none && !host_can_add_bias(mode, product)) return Miss::bias;
  return size_fits(chip, mode, product) ? Miss::none : Miss::size;
}

std::string size_rule(const char* axis, int64_t size, int64_t least, int64_t most, int64_t multiple) {
  std::string rule = "at most " + std::to_string(most);
  if (size < least) rule = "at least " + std::to_string(least);
  if (size % multiple != 0) rule = "a multiple of " + std::to_string(multiple);
  return std::string(axis) + " to be " + rule + ", not " + std::to_string(size);
}

std::string explain_size(Chip chip, const ProductMode& mode, const MatmulDescriptor& product) {
  const bool k_fits = within(product.k, shortest_k(chip), longest_k(chip, mode), mode.k_multiple);
  return the(chip) + " needs " +
         (k_fits ? size_rule("n", product.n, shortest_n(mode), longest_n(mode), mode.n_multiple)
                 : size_rule("k", product.k, shortest_k(chip), longest_k(chip, mode), mode.k_multiple));
}

std::string why_not_native(Chip chip, const MatmulDescriptor& product) {
  const ProductMode* closest = &product_modes().front();
  Miss miss = Miss::formats;
  for (const ProductMode& mode : product_modes()) {
    if (const Miss found = first_miss(chip, mode, product); found > miss)
      std::tie(closest, miss) = std::pair(&mode, found);
  }
  const std::string lacks =
      the(chip) + " has no " + name_of(product.x1.format) + " x " + name_of(product.x2.format) + " product";
  const std::string grouping = product.group_k > 0 ? " in groups of " + std::to_string(product.group_k) : "";
  switch (miss) {
    case Miss::formats:
    case Miss::chip:
      return lacks;
    case Miss::zero_points:
      return lacks + grouping + " with these zero points";
    case Miss::auxiliaries:
      return lacks + grouping + (product.y_offset || product.y_scale ? " with " : " without ") +
             (closest->y_offset || product.y_offset ? "y_offset" : "y_scale");
    case Miss::groups:
      return lacks + (grouping.empty() ? " with these groups" : grouping);
    case Miss::out:
      return lacks + grouping + " with " + name_of(product.out.type) + " output";
    case Miss::scale_types:
      return lacks + grouping + " with " + name_of(product.out.type) + " output and scales of these types";
    case Miss::scale_shapes:
      return lacks + grouping + " with scales of these shapes";
    case Miss::bias:
      return lacks + grouping + " with a " + name_of(product.bias.type) + " bias";
    case Miss::size:
      return explain_size(chip, *closest, product);
    case Miss::none:
      break;
  }
  return "";
}

const ProductMode& sums_mode() { return product_modes().front(); }

// The host's epilogue takes one sum for each output, and cannot apply E8M0 scales to it.
bool has_int32_sums(Chip chip, const MatmulDescriptor& product) {
  const bool e8m0 = product.x1.scale.type == Type::float8_e8m0fnu || product.x2.scale.type == Type::float8_e8m0fnu;
  return has(sums_mode().chips, chip) && is_integer(product.x1.format) && product.group_k <= 0 && !e8m0;
}

int64_t longest_sum(Chip chip, const MatmulDescriptor& product) {
  return std::min(longest_k(chip, sums_mode()), longest_exact_k(product));
}

bool stacked(const MatmulDescriptor& product) { return product.x2.batch.count() != 1; }

ProductPlan native_plan(const ProductMode& mode, const MatmulDescriptor& product) {
  ProductPlan plan{{&mode, product.x1.format, product.x2.format, product.out.type}};
  if (product.bias) plan.form.bias = bias_type(mode, product);
  if (product.bias && plan.form.bias == Type::none) {
    plan.form.out = Type::float32;
    plan.finish = Finish::bias;
  }
  plan.form.stacked = &mode == &sums_mode() && stacked(product) && !product.bias;
  return plan;
}

Placement place_product(Chip chip, const MatmulDescriptor& product) {
  const std::vector<ProductPlan> plans = plans_for(chip, product);
  if (!plans.empty()) return placement_of(chip, product, plans.front());
  if (!has_int32_sums(chip, product)) return {Route::cpu, "", why_not_native(chip, product), true};
  return {Route::cpu, "", the(chip) + " needs " + size_rule("k", product.k, 1, longest_sum(chip, product), 1), true};
}

// Why a quantization is always the host's work, or null if some chip has it.
const char* extension_in(const DynamicQuant& op, Inputs inputs) {
  const Tensor &x = inputs[DynamicQuant::kX], &smooth = inputs[DynamicQuant::kSmoothScales];
  if (x.type == Type::float32) return "the chips quantize only 16-bit floats, and x is float32";
  if (smooth && smooth.type != x.type) return "the chips take no float32 smooth_scales";
  if (op.mode == QuantMode::pergroup) return "the chips do not quantize in groups";
  if (op.dst_type == Type::uint8 || op.dst_type == Type::float4_e2m1fn) return "the chips do not have this dst_type";
  if (op.hadamard_size) return "the chips have no Hadamard transform";
  return op.amax_floor != 0 ? "the chips have no amax_floor" : nullptr;
}

QuantForm form_of(const DynamicQuant& op, Inputs inputs) {
  QuantForm form{inputs[DynamicQuant::kX].type, op.dst_type, op.symmetric, op.mode};
  if (form.format == Type::int32) form.format = Type::int4;  // the same bytes
  if (inputs[DynamicQuant::kSmoothScales]) form.smoothing = QuantForm::smoothed;
  if (inputs[DynamicQuant::kGroupIndex]) form.smoothing = QuantForm::experts;
  return form;
}

// What the chip lacks for this form, or null.
const char* lacking(Chip chip, const QuantForm& form) {
  if (form.smoothing == QuantForm::experts && form.mode != QuantMode::pertoken) return "has experts only per token";
  if (chip == Chip::a950) return nullptr;
  if (form.mode != QuantMode::pertoken) return "quantizes only per token";
  if (!is_integer(form.format)) return "quantizes only to integers";
  if (chip != Chip::a310p) return nullptr;
  if (form.smoothing != QuantForm::plain) return "ignores smooth_scales";
  const bool basic = form.x == Type::float16 && form.format == Type::int8 && form.symmetric;
  return basic ? nullptr : "quantizes only float16 to symmetric int8";
}

const char* lacking(Chip chip, const DynamicQuant& op, Inputs inputs) {
  const QuantForm form = form_of(op, inputs);
  if (const char* lack = lacking(chip, form)) return lack;
  const QuantDescriptor call = resolve(op, inputs);
  if (call.k == Shape::kUnknown) return nullptr;
  if (chip == Chip::a310p && call.k % 32 != 0) return "needs the last axis to be a multiple of 32";
  return call.rows > 0 && call.experts > call.rows ? "takes no more experts than rows" : nullptr;
}

Placement place_quantization(Chip chip, const DynamicQuant& op, Inputs inputs) {
  if (const char* extension = extension_in(op, inputs)) return {Route::cpu, "", extension};
  if (const char* lack = lacking(chip, op, inputs)) return {Route::cpu, "", the(chip) + " " + lack, true};
  return {Route::native, form_of(op, inputs).name(), ""};
}

}  // namespace

std::optional<Chip> chip_named(const std::string& name) {
  std::string lower;
  for (unsigned char letter : name) lower += static_cast<char>(std::tolower(letter));
  const auto starts = [&](const char* prefix) { return lower.rfind(prefix, 0) == 0; };
  // Ascend910B without a digit is a chip of the first training series.
  if (lower == "a2" || (starts("ascend910b") && std::isdigit(static_cast<unsigned char>(lower[10])))) return Chip::a2;
  if (lower == "a3" || starts("ascend910_93")) return Chip::a3;
  if (lower == "950" || starts("ascend950") || starts("ascend350") || starts("ascend910_95")) return Chip::a950;
  if (lower == "310p" || starts("ascend310p")) return Chip::a310p;
  return std::nullopt;
}

const char* name_of(Chip chip) {
  constexpr const char* kNames[] = {"A2", "A3", "950", "310P"};
  return kNames[static_cast<int>(chip)];
}

const char* name_of(Route route) {
  constexpr const char* kNames[] = {"native", "int32", "cpu"};
  return kNames[static_cast<int>(route)];
}

const char* name_of(QuantMode mode) {
  constexpr const char* kNames[] = {"pertoken", "pertensor", "perchannel", "pergroup"};
  return kNames[static_cast<int>(mode)];
}

std::string ProductForm::name() const {
  return std::string(stacked ? "batched " : "") + mode->name + " " + name_of(x1) + " x " + name_of(x2) +
         (bias == Type::none ? "" : std::string(" + ") + name_of(bias)) + " -> " + name_of(out);
}

bool ProductForm::operator==(const ProductForm& other) const {
  return std::tie(mode, x1, x2, out, bias, stacked) ==
         std::tie(other.mode, other.x1, other.x2, other.out, other.bias, other.stacked);
}

std::string QuantForm::name() const {
  constexpr const char* kSmoothing[] = {"", ", smoothed", ", experts"};
  return std::string(name_of(mode)) + " " + name_of(x) + " -> " + name_of(format) + (symmetric ? "" : ", asymmetric") +
         kSmoothing[smoothing];
}

bool QuantForm::operator==(const QuantForm& other) const {
  return std::tie(x, format, symmetric, mode, smoothing) ==
         std::tie(other.x, other.format, other.symmetric, other.mode, other.smoothing);
}

std::vector<ProductPlan> plans_for(Chip chip, const MatmulDescriptor& product) {
  std::vector<ProductPlan> plans;
  for (const ProductMode& mode : product_modes()) {
    if (first_miss(chip, mode, product) == Miss::none) plans.push_back(native_plan(mode, product));
  }
  if (has_int32_sums(chip, product) && within(product.k, 1, longest_sum(chip, product), 1)) {
    plans.push_back(
        {{&sums_mode(), Type::int8, Type::int8, Type::int32, Type::none, stacked(product)}, Finish::epilogue});
  }
  return plans;
}

Placement placement_of(Chip chip, const MatmulDescriptor& product, const ProductPlan& plan) {
  if (plan.finish == Finish::epilogue) return {Route::int32, plan.form.name(), why_not_native(chip, product)};
  return {Route::native, plan.form.name() + (plan.finish == Finish::bias ? ", bias on the host" : ""), ""};
}

std::optional<QuantForm> form_for(Chip chip, const DynamicQuant& op, Inputs inputs) {
  if (extension_in(op, inputs) || lacking(chip, op, inputs)) return std::nullopt;
  return form_of(op, inputs);
}

Placement place(Chip chip, const Operator& op, Inputs inputs) {
  if (const auto* product = std::get_if<QuantMatmul>(&op)) return place_product(chip, resolve(*product, inputs));
  infer_outputs(op, inputs);
  if (const auto* quantization = std::get_if<DynamicQuant>(&op)) return place_quantization(chip, *quantization, inputs);
  return {Route::cpu, "", "this operator always runs on the host"};
}

std::vector<ProductForm> product_forms(Chip chip) {
  std::vector<ProductForm> forms;
  for (const ProductMode& mode : product_modes()) {
    if (!has(mode.chips, chip)) continue;
    for (Type x1 : mode.x1) {
      for (Type x2 : mode.x2) {
        for (Type out : mode.out) {
          forms.push_back({&mode, x1, x2, out});
          for (Type bias : mode.bias) forms.push_back({&mode, x1, x2, out, bias});
        }
      }
    }
    if (&mode == &sums_mode()) forms.push_back({&mode, Type::int8, Type::int8, Type::int32, Type::none, true});
  }
  return forms;
}

std::vector<QuantForm> quant_forms(Chip chip) {
  std::vector<QuantForm> forms;
  for (QuantMode mode : {QuantMode::pertoken, QuantMode::pertensor, QuantMode::perchannel}) {
    for (Type x : {Type::float16, Type::bfloat16}) {
      for (Type format : {Type::int8, Type::int4, Type::float8_e4m3fn, Type::float8_e5m2, Type::hifloat8}) {
        for (auto smoothing : {QuantForm::plain, QuantForm::smoothed, QuantForm::experts}) {
          for (bool symmetric : {true, false}) {
            const QuantForm form{x, format, symmetric, mode, smoothing};
            if (!lacking(chip, form)) forms.push_back(form);
          }
        }
      }
    }
  }
  return forms;
}

}  // namespace oea
