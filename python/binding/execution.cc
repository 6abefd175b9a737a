#include "python/binding/execution.h"

#include <pybind11/stl.h>

#include "ops/cpu/compile.h"
#include "ops/spec/checks.h"
#include "python/binding/arrays.h"
#include "python/binding/thread_pool.h"

namespace oea::binding {
namespace {

using Tensors = std::vector<Tensor>;

std::array<Tensor, kMaxOutputs> outputs_of(const Operator& op, const Tensors& inputs) {
  return infer_outputs(op, Inputs(inputs.data(), inputs.size()));
}

// Its values are the inputs by slot, then the outputs. An input that has data is a constant.
Group group_of(const Operator& op, const Tensors& inputs) {
  Group group;
  group.values.reserve(inputs.size() + kMaxOutputs);
  Node& node = group.nodes.emplace_back(Node{op_type_of(op), op, {}, {}});
  node.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    node.inputs.push_back(input ? static_cast<int>(group.values.size()) : kAbsent);
    group.values.push_back({input, input.data != nullptr, false});
  }
  for (const Tensor& output : outputs_of(op, inputs)) {
    if (!output) continue;
    node.outputs.push_back(static_cast<int>(group.values.size()));
    group.values.push_back({output, false, true});
  }
  return group;
}

int thread_count(const py::object& threads) {
  if (threads.is_none()) return usable_processors();
  if (!PyIndex_Check(threads.ptr())) refuse<TypeRefusal>("threads is not an integer or None");
  const Py_ssize_t count = PyNumber_AsSsize_t(threads.ptr(), nullptr);
  if (PyErr_Occurred()) throw py::error_already_set();
  if (count < 1 || count > PooledThreads::kMaxCount) {
    refuse("threads is ", count, "; expected 1 to ", PooledThreads::kMaxCount, ", or None for all processors");
  }
  return static_cast<int>(count);
}

// The arrays of one call.
class Call final : public Frame {
 public:
  Call(const Operator& op, const py::sequence& inputs) {
    inputs_.reserve(inputs.size());
    for (size_t slot = 0; slot < inputs.size(); ++slot) inputs_.emplace_back(op, slot, py::object(inputs[slot]));
  }

  Tensors tensors() const {
    Tensors tensors;
    tensors.reserve(inputs_.size());
    for (const InputArray& input : inputs_) tensors.push_back(input.tensor());
    return tensors;
  }

  // `weight.T` is how most callers hold x2. Where no scale follows its transposition, the flag saves a slow copy.
  void read_transposed_weight_in_place(Operator& op) {
    auto* product = std::get_if<QuantMatmul>(&op);
    if (!product || product->group_size != 0) return;
    InputArray& x2 = inputs_[QuantMatmul::kX2];
    if (x2.tensor().type == Type::int32 || !x2.is_transposed_view()) return;
    for (size_t slot : {QuantMatmul::kX2Scale, QuantMatmul::kX2Offset, QuantMatmul::kX2ZeroPoint}) {
      if (slot < inputs_.size() && inputs_[slot].tensor().shape.rank() > 1) return;
    }
    x2.transpose();
    product->transpose_x2 = !product->transpose_x2;
  }

  void allocate(const std::array<Tensor, kMaxOutputs>& outputs) {
    for (const Tensor& output : outputs) {
      if (output) outputs_.emplace_back(output);
    }
  }

  // Calls `work` without the GIL, once the inputs have their data.
  template <class Work>
  py::tuple run(Work work) {
    for (InputArray& input : inputs_) input.make_dense();
    {
      const py::gil_scoped_release released;
      for (InputArray& input : inputs_) input.load();
      work();
      for (OutputArray& output : outputs_) output.store();
    }
    py::tuple results(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); ++index) results[index] = outputs_[index].array();
    return results;
  }

  Tensor input(int value) override { return inputs_[value].tensor(); }
  void* output(int value, Type, const Shape&) override { return outputs_[value - inputs_.size()].data(); }

 private:
  std::vector<InputArray> inputs_;
  std::vector<OutputArray> outputs_;
};

// The environment is read with the GIL held, so that no Python thread changes it meanwhile.
const cpu::Kernels& selected_kernels() { return cpu::kernels_for(cpu::selected_isa()); }

py::tuple run_once(const std::string& op_type, const py::dict& attributes, const py::sequence& inputs,
                   const py::object& threads) {
  Operator op = operator_from(op_type, attributes);
  PooledThreads pool(thread_count(threads));
  const cpu::Kernels& kernels = selected_kernels();
  Call call(op, inputs);
  call.allocate(outputs_of(op, call.tensors()));
  call.read_transposed_weight_in_place(op);
  const Group group = group_of(op, call.tensors());
  return call.run([&] { cpu::compile(group, kernels)->run(call, pool); });
}

// An operator whose constants are packed once.
class CompiledOperator {
 public:
  CompiledOperator(const std::string& op_type, const py::dict& attributes, const py::sequence& constants,
                   const py::sequence& fed)
      : op_(operator_from(op_type, attributes)), inputs_(tensors_from(op_, fed)) {
    Call call(op_, constants);
    constants_ = call.tensors();
    if (constants_.size() != inputs_.size()) refuse("constants and fed inputs must list the same slots");
    const cpu::Kernels& kernels = selected_kernels();
    call.run([&] { program_ = cpu::compile(group_of(op_, overlay(inputs_, call.tensors())), kernels); });
  }

  py::tuple run(const py::sequence& inputs, const py::object& threads) const {
    PooledThreads pool(thread_count(threads));
    Call call(op_, inputs);
    const Tensors given = call.tensors();
    const auto fits = [](const Tensor& a, const Tensor& b) { return a.type == b.type && may_equal(a.shape, b.shape); };
    if (!std::equal(given.begin(), given.end(), inputs_.begin(), inputs_.end(), fits)) {
      refuse("the inputs are not of the types and shapes that this program was compiled for");
    }
    call.allocate(outputs_of(op_, overlay(given, constants_)));
    return call.run([&] { program_->run(call, pool); });
  }

 private:
  static Tensors overlay(Tensors inputs, const Tensors& constants) {
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      if (constants[slot]) inputs[slot] = constants[slot];
    }
    return inputs;
  }

  Operator op_;
  Tensors inputs_, constants_;  // by slot, without data
  std::unique_ptr<Program> program_;
};

}  // namespace

void bind_execution(py::module_& module) {
  using namespace py::literals;
  module.def("available_isas", cpu::available_isas);
  module.def("selected_isa", cpu::selected_isa);
  module.def("as_array", array_from, "value"_a);
  module.def("run", run_once, "op_type"_a, "attributes"_a, "inputs"_a, "threads"_a);
  py::class_<CompiledOperator>(module, "CompiledOperator")
      .def(py::init<const std::string&, const py::dict&, const py::sequence&, const py::sequence&>(), "op_type"_a,
           "attributes"_a, "constants"_a, "fed"_a)
      .def("run", &CompiledOperator::run, "inputs"_a, "threads"_a);
}

}  // namespace oea::binding
