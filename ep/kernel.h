// Runs a compiled group on the tensors and threads of an ONNX Runtime kernel.
#pragma once

#include "ep/ort.h"
#include "ops/spec/program.h"

namespace oea::ep {

// Read-only once made: concurrent runs of a session enter it at the same time.
class Kernel {
 public:
  Kernel(std::unique_ptr<Program> program, std::vector<int> positions, int threads)
      : program_(std::move(program)), positions_(std::move(positions)), threads_(threads) {}

  OrtStatus* run(OrtKernelContext* context) const noexcept;

 private:
  std::unique_ptr<Program> program_;
  std::vector<int> positions_;  // as in BoundGroup
  int threads_;
};

}  // namespace oea::ep
