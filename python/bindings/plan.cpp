// Builds layouts and plans from the descriptions in gradclip/_layout/.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "diagnose/replicas.hpp"
#include "plan/patterns.hpp"
#include "reduce/buffers.hpp"
#include "torch_device.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

class TorchCommunicator : public Communicator {
 public:
  // `function(tensor, largest, is_borrowed)` all-reduces the tensor in place.
  TorchCommunicator(nb::callable function, bool messages_on_host, bool is_fake)
      : function_(std::move(function)) {
    on_host = messages_on_host;
    has_values = !is_fake;
  }

  void all_reduce(const Buffer& buffer, Reduce operation) override {
    if (buffer.size > 0)
      function_(tensor_of(buffer), operation == Reduce::max, buffer.device->is_host());
  }

 private:
  nb::callable function_;
};

Layout layout_of(int rank, const nb::list& shardings, nb::handle mapped, nb::handle stages,
                 const nb::callable& fuse) {
  std::map<const Communicator*, nb::object> originals;
  const auto groups_of = [&](nb::handle groups) {
    std::vector<ReduceGroup> result;
    for (const nb::handle group : groups) {
      result.push_back({nb::cast<Ranks>(group.attr("ranks")),
                        nb::cast<std::shared_ptr<TorchCommunicator>>(group.attr("communicator"))});
      originals[result.back().communicator.get()] = nb::borrow(group);
    }
    return result;
  };
  std::vector<ResolvedSharding> kinds;
  for (const nb::handle sharding : shardings) {
    kinds.push_back(
        {nb::cast<Ranks>(sharding.attr("mesh")), groups_of(sharding.attr("mesh_groups")),
         groups_of(sharding.attr("mesh_shards")), nb::cast<bool>(sharding.attr("is_first_replica")),
         groups_of(sharding.attr("sharded_over")), groups_of(sharding.attr("replicated_over"))});
  }
  return lay_out(rank, kinds, groups_of(mapped), groups_of(stages),
                 [&](const std::vector<ReduceGroup>& chain, const Ranks& ranks) {
                   nb::list groups;
                   for (const ReduceGroup& group : chain) {
                     groups.append(originals[group.communicator.get()]);
                   }
                   return groups_of(fuse(groups, nb::tuple(nb::cast(ranks))));
                 });
}

void bind_replica_norms(nb::module_& module) {
  module.attr("CHECKED_STEPS") = kCheckedSteps;
  module.attr("MOST_CHECKED_CALLS") = kMostCheckedCalls;
  module.def("replica_tolerance", &replica_tolerance, "is_half_precision"_a);
  nb::class_<ReplicaNorms>(module, "ReplicaNorms")
      .def(nb::init<std::vector<double>, double, double, bool>(), "norms"_a, "total_norm"_a,
           "tolerance"_a, "is_counted"_a = true)
      .def("agree_with", &replicas_agree, "other"_a)
      .def("differing_from", &differing_replicas, "other"_a);
}

}  // namespace

void bind_plan(nb::module_& module) {
  bind_replica_norms(module);
  nb::class_<TorchCommunicator>(module, "Communicator")
      .def(nb::init<nb::callable, bool, bool>(), "function"_a, "on_host"_a, "is_fake"_a);
  nb::class_<Layout>(module, "Layout")
      .def_rw("serial", &Layout::serial)
      .def_rw("pipelined", &Layout::pipelined)
      .def_rw("sharded_by_caller", &Layout::sharded_by_caller)
      .def_rw("has_empty_mapping", &Layout::has_empty_mapping)
      .def_ro("error", &Layout::error)
      .def_prop_ro("communicates", &Layout::communicates);
  module.def("lay_out", &layout_of, "rank"_a, "shardings"_a, "mapped"_a, "stages"_a, "fuse"_a);

  nb::class_<NameIndex>(module, "NameIndex")
      .def(nb::init<std::vector<std::string>>(), "names"_a)
      .def("matches", &NameIndex::matches, "pattern"_a);

  nb::class_<RowBlock>(module, "RowBlock")
      .def(nb::init<std::int64_t, std::int64_t, std::int64_t>(), "first"_a, "count"_a,
           "row_length"_a = 0);
  nb::class_<RowMap>(module, "RowMap")
      .def(nb::init<std::int64_t, bool, RowBlock, RowBlock, int>(), "rows"_a, "shared"_a,
           "gradient"_a, "weight"_a, "weight_sharding"_a);
  nb::class_<ParameterInfo>(module, "ParameterInfo")
      .def(nb::init<std::string, std::int64_t, int, int, bool>(), "name"_a, "size"_a, "sharding"_a,
           "group"_a = 0, "in_model"_a = true)
      .def_ro("name", &ParameterInfo::name)
      .def_ro("sharding", &ParameterInfo::sharding)
      .def_ro("group", &ParameterInfo::group)
      .def_rw("is_frozen", &ParameterInfo::is_frozen)
      .def_rw("rows", &ParameterInfo::rows)
      .def("put_in_group", &put_in_group, "group"_a);
  nb::class_<Plan>(module, "Plan")
      .def(
          "__init__",
          [](Plan* self, Layout layout, const std::vector<int>& shardings) {
            std::vector<ParameterInfo> parameters(shardings.size());
            for (std::size_t i = 0; i < shardings.size(); ++i) {
              parameters[i].sharding = shardings[i];
            }
            new (self) Plan(std::move(layout), std::move(parameters), /*group_count=*/1,
                            /*joins_named_shards=*/false);
          },
          "layout"_a, "shardings"_a)
      .def("parameters", [](const Plan& self) { return self.parameters; });
}

}  // namespace gradclip::python
