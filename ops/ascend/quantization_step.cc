#include <cmath>

#include "ops/ascend/step.h"
#include "ops/spec/formats.h"

namespace oea::ascend {
namespace {

// x as the chip is sent it: a stack of matrices, which is one matrix unless columns get the scales.
struct Extent {
  int64_t matrices, rows, k;
};

// The chips divide by the range of the values that share a scale. Where that is nothing, or lost in rounding, their
// offset is infinite or their codes overflow. Ordinary data settles the question in its first few values.
bool has_constant_stretch(QuantMode mode, Extent extent, Inputs inputs) {
  constexpr float kLeastRange = 1.f / 4096;
  const Tensor &x = inputs[DynamicQuant::kX], &smooth = inputs[DynamicQuant::kSmoothScales];
  const Tensor& ends = inputs[DynamicQuant::kGroupIndex];
  const int64_t k = extent.k, rows = extent.rows;
  int64_t expert = 0;
  const auto value = [&](int64_t index) {
    const int64_t at = mode == QuantMode::perchannel ? index / k % rows : expert * k + index % k;
    return element_value(x.type, x.data, index) * (smooth ? element_value(smooth.type, smooth.data, at) : 1);
  };
  const auto constant = [&](int64_t start, int64_t stride, int64_t count) {
    const float first = value(start);
    for (int64_t i = 1; i < count; ++i) {
      if (std::fabs(value(start + i * stride) - first) > std::fabs(first) * kLeastRange) return false;
    }
    return true;
  };

  if (mode == QuantMode::pertensor) return constant(0, 1, rows * k);
  if (mode == QuantMode::perchannel) {
    for (int64_t column = 0; column < extent.matrices * k; ++column) {
      if (constant(column / k * rows * k + column % k, k, rows)) return true;
    }
    return false;
  }
  for (int64_t row = 0; row < rows; ++row) {
    while (ends && row >= ends.as<int32_t>()[expert]) ++expert;
    if (constant(row * k, 1, k)) return true;
  }
  return false;
}

class QuantizationStep : public DeviceStep {
 public:
  QuantizationStep(const Setting& setting, size_t index)
      : DeviceStep(setting, index, index + 1), op_(std::get<DynamicQuant>(node_.op)) {}

  bool prepare() override {
    const std::vector<Tensor> tensors = known_inputs(node_, setting_.group.values);
    const Inputs inputs(tensors.data(), tensors.size());
    const std::optional<QuantForm> form = form_for(chip_, op_, inputs);
    const std::optional<std::string> objection = form ? setting_.gate(*form) : std::nullopt;
    note(objection ? Placement{Route::cpu, "", *objection, true} : place(chip_, node_.op, inputs));
    return form && !objection;
  }

  void run(Run& run) const override {
    std::vector<Tensor> tensors = peek_inputs(run);
    for (size_t slot = 0; slot < tensors.size(); ++slot) {
      if (tensors[slot] && (!op_.symmetric || slot == DynamicQuant::kGroupIndex)) {
        tensors[slot] = run.fetch(node_.inputs[slot]);
      }
    }
    if (!launched(run, tensors)) on_cpu_.run(run);
  }

 private:
  bool launched(Run& run, std::vector<Tensor>& tensors) const {
    const Inputs inputs(tensors.data(), tensors.size());
    const QuantDescriptor call = for_node(node_, [&] { return resolve(op_, inputs); });
    const Shape& shape = inputs[DynamicQuant::kX].shape;
    if (shape.count() == 0) return false;
    const std::optional<QuantForm> form = form_for(chip_, op_, inputs);
    if (!form) {
      note(place(chip_, node_.op, inputs));
      return false;
    }
    const int64_t rows = op_.mode == QuantMode::perchannel ? shape[-2] : call.rows;
    const Extent extent{call.rows / rows, rows, call.k};
    if (!op_.symmetric && has_constant_stretch(op_.mode, extent, inputs)) {
      note({Route::cpu, "", "x has a constant row, which the chip cannot quantize asymmetrically"});
      return false;
    }
    const auto refusal = attempt(*form, inputs, [&] { launch(run, *form, call, extent, tensors); });
    if (refusal) note({Route::cpu, "", *refusal, true});
    return !refusal;
  }

  void launch(Run& run, const QuantForm& form, const QuantDescriptor& call, Extent extent,
              std::vector<Tensor>& tensors) const {
    const Inputs inputs(tensors.data(), tensors.size());
    Shape shape{extent.rows, extent.k}, scales{op_.mode == QuantMode::pertoken ? extent.rows : 1};
    if (op_.mode == QuantMode::perchannel) {
      shape = {extent.matrices, extent.rows, extent.k};
      scales = {extent.matrices, extent.k};
    }
    const int64_t smoothed = inputs[DynamicQuant::kSmoothScales].shape.count();
    const Shape shapes[] = {shape, call.experts ? Shape{call.experts, call.k} : Shape{smoothed}, {call.experts}};
    const Argument results[] = {
        {form.format, shape}, {Type::float32, scales}, {op_.symmetric ? Type::none : Type::float32, scales}};

    std::vector<Descriptor> in, out;
    void* memory[kMaxOutputs] = {};
    for (int slot = 0; slot < kMaxOutputs; ++slot) {
      in.push_back(send(run, slot, reshaped(inputs, slot, shapes[slot]), tensors));
      if (results[slot]) memory[slot] = run.lane().device_memory(results[slot].bytes());
      out.push_back(describe(results[slot], memory[slot]));
    }

    // V3's symbol is there on every chip, but only the 950 runs it.
    const int64_t dst_type = acl_type(form.format);
    if (chip_ == Chip::a950) {
      run.lane().launch(cann().api.quant_v3, in[0].get(), in[1].get(), in[2].get(), dst_type, op_.symmetric,
                        name_of(op_.mode), out[0].get(), out[1].get(), out[2].get());
    } else {
      run.lane().launch(cann().api.quant_v2, in[0].get(), in[1].get(), in[2].get(), dst_type, out[0].get(),
                        out[1].get(), out[2].get());
    }

    const Tensor* made[] = {&call.y, &call.scale, &call.offset};
    for (size_t slot = 0; slot < node_.outputs.size(); ++slot) {
      if (node_.outputs[slot] != kAbsent) run.produce_on_device(node_.outputs[slot], *made[slot], {memory[slot]});
    }
  }

  const DynamicQuant& op_;
};

}  // namespace

std::unique_ptr<DeviceStep> quantization_step(const Setting& setting, size_t index) {
  return std::make_unique<QuantizationStep>(setting, index);
}

}  // namespace oea::ascend
