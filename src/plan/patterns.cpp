#include "plan/patterns.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <unordered_map>

#include "core/names.hpp"

namespace gradclip {
namespace {

// "blocks.3.attention.weight" lies in "blocks.3" at depth 2. A parameter of the root is its own
// layer.
std::string module_at(const std::string& name, int depth) {
  std::size_t end = name.find('.');
  while (end != std::string::npos && --depth > 0 && name.find('.', end + 1) != std::string::npos) {
    end = name.find('.', end + 1);
  }
  return name.substr(0, end);
}

// For "h.3.experts.0.weight", this returns "h.3" and "h.3.experts.0".
std::vector<std::string> numbered_modules(const std::string& name) {
  std::vector<std::string> modules;
  for (std::size_t start = 0, end = 0; (end = name.find('.', start)) != std::string::npos;) {
    const bool is_number = end > start && name.find_first_not_of("0123456789", start) == end;
    if (is_number) modules.push_back(name.substr(0, end));
    start = end + 1;
  }
  return modules;
}

// Sorts the parameters into layers. `layer_of(parameter)` returns the name of the parameter's
// layer, or "" if it belongs to no layer.
template <class LayerOf>
Layers layers_by(const std::vector<ParameterInfo>& parameters, LayerOf layer_of) {
  Layers layers;
  std::unordered_map<std::string, std::size_t> places;
  for (std::int32_t i = 0; i < std::ssize(parameters); ++i) {
    const std::string name = parameters[i].in_model ? layer_of(parameters[i]) : "";
    if (name.empty()) continue;
    const auto [place, is_new] = places.emplace(name, places.size());
    if (is_new) {
      layers.names.push_back(name);
      layers.tensors.emplace_back();
    }
    layers.tensors[place->second].push_back(i);
  }
  return layers;
}

}  // namespace

NameIndex::NameIndex(std::vector<std::string> names)
    : names_(std::move(names)), sorted_(names_.size()) {
  std::iota(sorted_.begin(), sorted_.end(), 0);
  std::ranges::sort(sorted_, [&](int a, int b) { return names_[a] < names_[b]; });
}

std::vector<std::int32_t> NameIndex::matches(const std::string& pattern) const {
  // fnmatch is slow. It is tried only on names that begin with the pattern's literal prefix, and
  // that contain its next literal characters.
  const std::string start = pattern.substr(0, pattern.find_first_of("*?["));
  const std::size_t after = std::min(pattern.find_first_not_of("*?", start.size()), pattern.size());
  const std::string next = pattern.substr(after, pattern.find_first_of("*?[", after) - after);
  auto candidate = std::ranges::partition_point(sorted_, [&](int i) { return names_[i] < start; });
  std::vector<std::int32_t> found;
  for (; candidate != sorted_.end() && names_[*candidate].starts_with(start); ++candidate) {
    const std::string& name = names_[*candidate];
    if (name.find(next) == std::string::npos) continue;
    if (name == pattern || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0) {
      found.push_back(*candidate);
    }
  }
  return found;
}

void put_in_group(ParameterInfo& parameter, int group) {
  if (parameter.group != 0 && parameter.group != group) {
    throw std::invalid_argument("The parameter " + in_quotes(parameter.name) +
                                " is in two groups.");
  }
  parameter.group = group;
}

Layers layers_of(const std::vector<ParameterInfo>& parameters, int depth,
                 const std::vector<std::string>& patterns) {
  Layers layers{patterns, {}, !patterns.empty()};
  if (layers.by_pattern) {
    std::vector<std::string> names(parameters.size());
    std::ranges::transform(parameters, names.begin(), &ParameterInfo::name);
    const NameIndex index(std::move(names));
    for (const std::string& pattern : patterns) {
      // A module's name stands for all that it holds.
      std::vector<std::int32_t> tensors = index.matches(pattern);
      if (tensors.empty()) tensors = index.matches(pattern + ".*");
      layers.tensors.push_back(std::move(tensors));
    }
    return layers;
  }
  return layers_by(parameters, [depth](const ParameterInfo& parameter) {
    return depth > 0 ? module_at(parameter.name, depth) : "";
  });
}

// A parameter's block is the outermost numbered module that has a sibling with the same parameters.
// A pipeline stage may have only one block. The outermost numbered module is then taken.
Layers repeated_blocks(const std::vector<ParameterInfo>& parameters) {
  // For each numbered module, this holds the joined names of its parameters.
  std::unordered_map<std::string, std::string> contents;
  for (const ParameterInfo& parameter : parameters) {
    for (const std::string& module : numbered_modules(parameter.name)) {
      contents[module] += parameter.name.substr(module.size());
    }
  }
  const auto kind_of = [&](const std::string& module) {
    return module.substr(0, module.rfind('.') + 1) + '*' + contents[module];
  };
  std::unordered_map<std::string, int> siblings;
  std::unordered_map<std::string, const int*> siblings_of;
  for (const auto& [module, names] : contents) {
    int& count = siblings[kind_of(module)];
    ++count;
    siblings_of[module] = &count;
  }
  return layers_by(parameters, [&](const ParameterInfo& parameter) -> std::string {
    if (parameter.is_frozen) return "";
    const std::vector<std::string> modules = numbered_modules(parameter.name);
    for (const std::string& module : modules) {
      if (*siblings_of[module] > 1) return module;
    }
    return modules.empty() ? parameter.name.substr(0, parameter.name.rfind('.')) : modules[0];
  });
}

}  // namespace gradclip
