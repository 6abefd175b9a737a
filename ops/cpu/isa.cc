#include "ops/cpu/isa.h"

#include <cstdlib>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "ops/cpu/kernels.h"

namespace oea::cpu {

extern const Kernels kPortable, kAvx2, kAvxVnni, kAvx512Vnni, kAvx512Bf16, kAvx512Zen, kNeonDot, kNeonI8mm;

namespace {

struct Isa {
  std::string name;
  const Kernels* kernels;
};

std::vector<Isa> detect() {
  std::vector<Isa> found{{"portable", &kPortable}};
#if defined(__x86_64__)
  // The builtin also asks whether the system saves the registers, but compilers differ in the names they know.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __builtin_cpu_init();
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") &&
        __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C))) {
    return found;
  }
  found.push_back({"avx2", &kAvx2});
  if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax >> 4 & 1)) found.push_back({"avxvnni", &kAvxVnni});
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni")) {
    found.push_back({"avx512vnni", &kAvx512Vnni});
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi")) {
      found.push_back({"avx512bf16", &kAvx512Bf16});
      if (__builtin_cpu_is("amd")) found.push_back({"avx512zen", &kAvx512Zen});
    }
  }
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
    found.push_back({"neon-dot", &kNeonDot});
    if (getauxval(AT_HWCAP2) & HWCAP2_I8MM) found.push_back({"neon-i8mm", &kNeonI8mm});
  }
#endif
  return found;
}

const std::vector<Isa>& detected() {
  static const auto* const isas = new std::vector<Isa>(detect());  // never destroyed: a host may run during exit
  return *isas;
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : detected()) names.push_back(isa.name);
  return names;
}

std::string selected_isa() {
  const char* forced = std::getenv("ORT_ASCEND_ISA");
  return forced && *forced ? forced : detected().back().name;
}

const Kernels& kernels_for(const std::string& name) {
  for (const Isa& isa : detected()) {
    if (isa.name == name) return *isa.kernels;
  }
  std::string choices;
  for (const Isa& isa : detected()) choices += (choices.empty() ? "" : ", ") + isa.name;
  throw Refusal("ORT_ASCEND_ISA is '" + name + "', but this processor runs " + choices);
}

}  // namespace oea::cpu
