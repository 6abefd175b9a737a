#include "ops/ascend/trial.h"

#include <chrono>
#include <cmath>
#include <sstream>

#include "ops/ascend/program.h"
#include "ops/cpu/compile.h"
#include "ops/spec/formats.h"

namespace oea::ascend {
namespace {

// Feeds a known case, and keeps its outputs.
class Bench : public Frame {
 public:
  explicit Bench(const Group& group) : group_(group) {}

  Tensor input(int value) override { return group_.values[value].tensor; }
  void* output(int value, Type type, const Shape& shape) override {
    Tensor& tensor = outputs_[value] = {type, shape};
    data_[value].resize(tensor.bytes());
    tensor.data = data_[value].data();
    return data_[value].data();
  }

  const Tensor& result(int output) const { return outputs_.at(group_.nodes[0].outputs[output]); }

  double best_seconds(const Program& program, int timed_runs) {
    CallerOnly threads;
    program.run(*this, threads);
    double best = 0;
    for (int run = 0; run < timed_runs; ++run) {
      const auto start = std::chrono::steady_clock::now();
      program.run(*this, threads);
      const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      best = run == 0 ? seconds : std::min(best, seconds);
    }
    return best;
  }

 private:
  const Group& group_;
  std::map<int, Tensor> outputs_;
  std::map<int, std::vector<uint8_t>> data_;
};

// How far the chip may be from the CPU in one output.
struct Tolerance {
  const char* output;
  Type format;
  double absolute, of_value, of_largest;
};

// The widest gap between neighbouring values of a float format, relative to the smaller.
double relative_step(Type format) {
  constexpr std::pair<Type, double> kSteps[] = {{Type::float16, 0x1p-10},
                                                {Type::bfloat16, 0x1p-7},
                                                {Type::float8_e4m3fn, 0.125},
                                                {Type::float8_e5m2, 0.25},
                                                {Type::hifloat8, 0.5}};
  for (const auto& [type, step] : kSteps) {
    if (type == format) return step;
  }
  return 0;
}

// The vendor's tolerances: one step of the output's format, and float16 sums in A8W4.
std::vector<Tolerance> tolerances(const ProductForm& form) {
  if (is_integer(form.out)) return {{"out", form.out, form.out == Type::int8 ? 1. : 0., 0, 0}};
  return {{"out", form.out, 0, relative_step(form.out), form.mode->y_offset ? 0x1p-7 : 0x1p-10}};
}

std::vector<Tolerance> tolerances(const QuantForm& form) {
  std::vector<Tolerance> list{{"y", form.format, is_integer(form.format) ? 1. : 0., relative_step(form.format), 1e-4},
                              {"scale", Type::float32, 0, 1e-4, 0}};
  if (!form.symmetric) list.push_back({"offset", Type::float32, 0, 0, 1e-4});
  return list;
}

double value_at(const Tensor& tensor, Type format, int64_t index) {
  return format == Type::int32 ? double(tensor.as<int32_t>()[index])
                               : double(element_value(format, tensor.data, index));
}

// Empty if they agree.
std::string difference(const Tensor& npu, const Tensor& cpu, const Tolerance& tolerance) {
  const int64_t count = cpu.shape.count();
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::fabs(value_at(cpu, tolerance.format, i)));
  int64_t wrong = 0, first = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double want = value_at(cpu, tolerance.format, i);
    const double bound = tolerance.absolute + tolerance.of_value * std::fabs(want) + tolerance.of_largest * largest;
    if (!(std::fabs(value_at(npu, tolerance.format, i) - want) <= bound) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return "";
  std::ostringstream text;
  text << wrong << " of " << count << " values of " << tolerance.output << " differ; value " << first << " is "
       << value_at(npu, tolerance.format, first) << " on the NPU and " << value_at(cpu, tolerance.format, first)
       << " on the CPU";
  return text.str();
}

template <class SomeForm>
Trial try_form(int npu, const SomeForm& form, CaseSize size, int timed_runs) {
  const KnownCase known(form, size);
  Trial trial;
  Options options;
  options.on_placement = [&](const Node&, const Placement& placement, bool) {
    if (placement.route == Route::cpu) trial = {Trial::refused, placement.reason};
  };
  const Gate only_this = [&](const Form& other) -> std::optional<std::string> {
    if (other == Form(form)) return std::nullopt;
    return "";
  };

  Bench on_npu(known.group()), on_cpu(known.group());
  const double npu_seconds = on_npu.best_seconds(*build_program(known.group(), npu, options, only_this), timed_runs);
  if (trial.outcome == Trial::refused) return trial;
  trial.npu_seconds = npu_seconds;
  trial.cpu_seconds = on_cpu.best_seconds(*cpu::compile(known.group()), timed_runs);

  const std::vector<Tolerance> outputs = tolerances(form);
  for (size_t output = 0; output < outputs.size() && trial.detail.empty(); ++output) {
    trial.detail = difference(on_npu.result(output), on_cpu.result(output), outputs[output]);
  }
  if (!trial.detail.empty()) trial.outcome = Trial::mismatch;
  return trial;
}

}  // namespace

std::vector<Form> forms_of(Chip chip) {
  std::vector<Form> forms;
  for (const QuantForm& form : quant_forms(chip)) forms.push_back(form);
  for (const ProductForm& form : product_forms(chip)) forms.push_back(form);
  return forms;
}

std::string name_of(const Form& form) {
  return std::visit([](const auto& some) { return some.name(); }, form);
}

Trial run_trial(int npu, const Form& form, CaseSize size, int timed_runs) {
  return std::visit([&](const auto& some) { return try_form(npu, some, size, timed_runs); }, form);
}

}  // namespace oea::ascend
