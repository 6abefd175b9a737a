#include "ops/ascend/host_bias.h"
#include "ops/ascend/product_layout.h"
#include "ops/ascend/step.h"

namespace oea::ascend {
namespace {

class ProductStep : public DeviceStep {
 public:
  ProductStep(const Setting& setting, size_t index, size_t last, int partial)
      : DeviceStep(setting, index, last),
        op_(std::get<QuantMatmul>(node_.op)),
        partial_(partial),
        epilogue_(setting, index, last, partial),
        rest_(setting, index + 1, last) {}

  bool prepare() override {
    const std::vector<Tensor> tensors = known_inputs(node_, setting_.group.values);
    const Inputs inputs(tensors.data(), tensors.size());
    const MatmulDescriptor product = resolve(op_, inputs);
    fixed_weight_shape_ = inputs[QuantMatmul::kX2].shape.known();
    std::string setbacks;
    for (const ProductPlan& plan : plans_for(chip_, product)) {
      if (add(setbacks, setting_.gate(plan.form))) continue;
      usual_ = plan;
      note_plan(product, plan, setbacks);
      if (product.weight_settled) load_weights(product, plan, inputs);
      return true;
    }
    if (product.weight_settled) note(fallback(inputs, setbacks));
    return !product.weight_settled;
  }

  void run(Run& run) const override {
    std::vector<Tensor> tensors = peek_inputs(run);
    const Inputs inputs(tensors.data(), tensors.size());
    const MatmulDescriptor product = for_node(node_, [&] { return resolve(op_, inputs); });
    if (product.out.shape.count() == 0) {
      run.produce_on_host(node_.outputs[0], product.out.type, product.out.shape);
      return rest_.run(run);
    }

    // One row fits more modes than many do. Keeping to the usual one keeps a row's result apart from its batch.
    std::vector<ProductPlan> plans = plans_for(chip_, product);
    const auto is_usual = [&](const ProductPlan& plan) {
      return plan.form == usual_.form && plan.finish == usual_.finish;
    };
    std::stable_partition(plans.begin(), plans.end(), is_usual);

    std::string setbacks;
    for (const ProductPlan& plan : plans) {
      if (!is_usual(plan) && add(setbacks, setting_.gate(plan.form))) continue;
      if (add(setbacks, attempt(plan.form, inputs, [&] { launch(run, product, plan, tensors); }))) continue;
      if (!is_usual(plan)) note_plan(product, plan, setbacks);
      return finish(run, product, plan.finish);
    }
    note(fallback(inputs, setbacks));
    on_cpu_.run(run);
  }

 private:
  static bool add(std::string& setbacks, const std::optional<std::string>& setback) {
    if (setback && !setback->empty()) setbacks += (setbacks.empty() ? "" : "; ") + *setback;
    return setback.has_value();
  }

  void note_plan(const MatmulDescriptor& product, const ProductPlan& plan, const std::string& setbacks) const {
    Placement placement = placement_of(chip_, product, plan);
    if (!setbacks.empty()) placement.reason = setbacks;
    note(placement, !setbacks.empty());
  }

  Placement fallback(Inputs inputs, const std::string& setbacks) const {
    return {Route::cpu, "", setbacks.empty() ? place(chip_, node_.op, inputs).reason : setbacks, true};
  }

  // Batched weights wait for the first run, which tells how they broadcast.
  void load_weights(const MatmulDescriptor& product, const ProductPlan& plan, Inputs inputs) const {
    if (plan.finish == Finish::epilogue) epilogue_.program();
    if (!fixed_weight_shape_ || product.x2.batch.count() != 1) return;
    const bool plain_bias = inputs[QuantMatmul::kBias].shape.count() == product.n;
    const ProductArguments arguments = weight_arguments(chip_, plan.form, product, {});
    for (int slot = 0; slot < static_cast<int>(arguments.size()); ++slot) {
      if (slot != QuantMatmul::kBias || (plain_bias && product.bias.batch_stride == 0)) {
        resident(slot, arguments[slot], inputs);
      }
    }
  }

  void launch(Run& run, const MatmulDescriptor& product, const ProductPlan& plan, std::vector<Tensor>& tensors) const {
    const ProductForm& form = plan.form;
    std::vector<void*> results;
    for (const Slice& slice : slices_of(form, product)) {
      ProductArguments arguments = all_arguments(chip_, form, product, {tensors.data(), tensors.size()}, slice);
      std::vector<Descriptor> in;
      for (int slot = 0; slot < static_cast<int>(arguments.size()); ++slot) {
        if (!fixed_weight_shape_) arguments[slot].part = Argument::kChanging;
        in.push_back(send(run, slot, arguments[slot], tensors));
      }
      const Argument result = result_argument(form, product, slice);
      results.push_back(run.lane().device_memory(result.bytes()));
      const Descriptor out = describe(result, results.back());
      run.lane().launch(needs_nz(chip_) ? cann().api.matmul_nz : cann().api.matmul, in[0].get(), in[1].get(),
                        in[2].get(), in[3].get(), in[4].get(), in[5].get(), in[6].get(), in[7].get(), in[8].get(),
                        false, transposes_x2(*form.mode), form.mode->group_size, out.get());
    }
    const int value = plan.finish == Finish::nothing ? node_.outputs[0] : partial_;
    run.produce_on_device(value, {form.out, product.out.shape}, results);
  }

  void finish(Run& run, const MatmulDescriptor& product, Finish finish) const {
    if (finish == Finish::epilogue) return epilogue_.run(run);
    if (finish == Finish::bias) {
      std::vector<int> reads{partial_};
      for (const Grid& grid : grids_read_for_bias(product)) reads.push_back(node_.inputs[grid.input]);
      run.on_host(reads, node_.outputs, [this, &run, product] {
        const std::vector<Tensor> tensors = peek_inputs(run);
        void* out = run.produce_on_host(node_.outputs[0], product.out.type, product.out.shape);
        add_bias(product, {tensors.data(), tensors.size()}, run.peek(partial_).as<float>(), out, run.threads());
      });
    }
    rest_.run(run);
  }

  const QuantMatmul& op_;
  const int partial_;
  const HostStep epilogue_, rest_;
  ProductPlan usual_;  // chosen before the first run, if any was
  bool fixed_weight_shape_ = false;
};

}  // namespace

std::unique_ptr<DeviceStep> product_step(const Setting& setting, size_t index, size_t last, int partial) {
  return std::make_unique<ProductStep>(setting, index, last, partial);
}

}  // namespace oea::ascend
