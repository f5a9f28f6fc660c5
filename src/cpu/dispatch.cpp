// Chooses the instruction set at run time.
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "cpu/table.hpp"
#include "gradclip/cpu.hpp"

namespace gradclip {
namespace {

std::atomic<const cpu::Kernels*> chosen{nullptr};

std::vector<const cpu::Kernels*> supported() {
  std::vector<const cpu::Kernels*> sets;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&cpu::kAvx512);
  }
  unsigned int unused = 0;
  unsigned int features = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      (features & bit_F16C) != 0) {
    sets.push_back(&cpu::kAvx2);
  }
#else
  sets.push_back(&cpu::kNeon);
#endif
  sets.push_back(&cpu::kBaseline);
  return sets;
}

const cpu::Kernels* named(std::string_view name) {
  std::string choices;
  for (const cpu::Kernels* set : supported()) {
    if (name == set->name) return set;
    choices += std::string(" ") + set->name;
  }
  throw std::invalid_argument("instruction set '" + std::string(name) +
                              "' (GRADCLIP_ISA) is not one that this processor runs:" + choices);
}

}  // namespace

const cpu::Kernels& cpu::kernels() {
  if (chosen == nullptr) {
    const char* forced = std::getenv("GRADCLIP_ISA");
    chosen = forced != nullptr && *forced != 0 ? named(forced) : supported().front();
  }
  return *chosen;
}

std::vector<std::string_view> instruction_sets() {
  std::vector<std::string_view> names;
  for (const cpu::Kernels* set : supported()) names.emplace_back(set->name);
  return names;
}

std::string_view instruction_set() { return cpu::kernels().name; }

void use_instruction_set(std::string_view name) { chosen = named(name); }

}  // namespace gradclip
