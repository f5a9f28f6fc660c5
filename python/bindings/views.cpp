// The class Views: those tensors of a list that the kernels of one device take, and the passes.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <list>

#include "gradclip/cpu.hpp"
#include "gradclip/cuda.hpp"
#include "gradclip/gradclip.hpp"
#include "handles.hpp"
#include "tensor.hpp"

namespace gradclip::python {
namespace {

using namespace nb::literals;

// There is one view for each list entry. It is empty if the entry is None or is left to others.
struct Views {
  Views(const nb::list& list, bool writable, int device, bool for_cuda)
      : tensors(nb::steal<nb::tuple>(PyList_AsTuple(list.ptr()))),
        device(device),
        reads(list.size()) {
    std::vector<Dim> dims;
    for (std::size_t i = 0; i < reads.size(); ++i) {
      prefetch_ahead({PySequence_Fast_ITEMS(tensors.ptr()), reads.size()}, i);
      const nb::handle tensor = PyTuple_GET_ITEM(tensors.ptr(), i);
      if (tensor.is_none()) continue;
      const std::optional<Exported> exported = Exported::from(tensor);
      const std::optional<View> view = exported ? exported->view(dims) : std::nullopt;
      if (!view || exported->device() != device || (for_cuda && !cuda::supports(*view))) {
        if (view && exported->device() != kHost) cuda_devices.insert(exported->device());
        rest.push_back(i);
        continue;
      }
      reads[i] = *view;
      if (!dims.empty()) reads[i].dims = layouts.emplace_back(dims);
      ++count;
      has_float64 = has_float64 || view->dtype == DType::float64;
      has_complex = has_complex || view->complex;
    }
    try {
      if (writable) writes = for_writing(reads);
    } catch (const std::invalid_argument& error) {
      throw std::runtime_error(error.what());  // RuntimeError, as from torch.
    }
  }

  template <class T>
  [[nodiscard]] std::span<T> array(nb::handle tensor, std::int64_t least = 0) const {
    return tensor.is_none() && least == 0 ? std::span<T>()
                                          : Exported::array<T>(tensor, device, least);
  }

  [[nodiscard]] cuda::Queue queue(std::uintptr_t stream) const {
    static_assert(kHost == cuda::Queue::kSimulated);
    return {device, reinterpret_cast<void*>(stream)};  // NOLINT(performance-no-int-to-ptr)
  }

  nb::tuple tensors;  // Keeps the memory alive while the GIL is released.
  int device;
  std::vector<View> reads;
  std::vector<View> writes;
  std::list<std::vector<Dim>> layouts;
  std::vector<std::size_t> rest;
  std::set<int> cuda_devices;
  std::size_t count = 0;
  bool has_float64 = false;
  bool has_complex = false;
};

using RowList = std::vector<std::pair<std::int64_t, std::int64_t>>;

std::vector<Rows> to_rows(const RowList& pairs) {
  std::vector<Rows> rows;
  for (const auto& [first, count] : pairs) rows.push_back({first, count});
  return rows;
}

void measure_cpu(const Views& self, nb::handle message, double order, double peak, bool exact,
                 nb::handle parts) {
  const auto words = self.array<std::int64_t>(message, PartialNorm::kWords);
  const MeasureOptions options{order, exact, peak, self.array<double>(parts)};
  const nb::gil_scoped_release release;
  std::ranges::copy(measure(self.reads, options).words, words.begin());
}

void measure_cuda(const Views& self, std::uintptr_t stream, nb::handle message, double order,
                  nb::handle workspace, nb::handle parts) {
  const std::int64_t slots = parts.is_none() ? 1 : std::ssize(self.reads);
  cuda::measure(self.queue(stream), self.reads, order,
                self.array<std::int64_t>(workspace, slots * cuda::kSlotWords).data(),
                self.array<std::int64_t>(message, PartialNorm::kWords).data(),
                parts.is_none() ? nullptr : self.array<double>(parts, slots).data());
}

// The norm is written as bits: torch would flush a subnormal on its way into a tensor.
nb::tuple finish_cpu(nb::handle message, const Question& question, nb::handle norm) {
  PartialNorm total;
  const auto words = Exported::array<std::int64_t>(message, kHost, PartialNorm::kWords);
  std::copy_n(words.begin(), PartialNorm::kWords, total.words.begin());
  const Verdict verdict = finish(total, question);
  if (question.float64) {
    Exported::array<double>(norm, kHost, 1)[0] = verdict.norm;
  } else {
    Exported::array<float>(norm, kHost, 1)[0] = verdict.rounded;
  }
  return nb::make_tuple(verdict.norm, verdict.factor, verdict.nonfinite, verdict.refused,
                        verdict.unsettled);
}

void finish_cuda(const Views& self, std::uintptr_t stream, nb::handle message,
                 const Question& question, nb::handle outcome, nb::handle norm) {
  cuda::finish(self.queue(stream), self.array<std::int64_t>(message, PartialNorm::kWords).data(),
               question, reinterpret_cast<cuda::Outcome*>(self.array<double>(outcome, 3).data()),
               self.array<float>(norm, 1).data());
}

// The core's own flow, for a call that is local and all on the CPU kernels. Returns the factor, or
// nothing if the general flow must take the call, or say what is wrong with it.
std::optional<double> clip_norm_alone(const nb::list& grads, double max_norm, double order,
                                      double eps, nb::handle norm) {
  const Views views(grads, false, kHost, false);
  if (views.count == 0 || !views.rest.empty() || views.has_float64) return {};
  try {
    float& rounded = views.array<float>(norm, 1)[0];
    const nb::gil_scoped_release release;
    const Verdict verdict = clip_norm(views.reads, max_norm, {.order = order, .eps = eps});
    rounded = verdict.rounded;
    return verdict.factor;
  } catch (const std::invalid_argument&) {
    return {};
  }
}

void squares(const Views& self, const RowList& rows, nb::handle sums) {
  const auto out = self.array<double>(sums);
  const nb::gil_scoped_release release;
  row_squares(self.reads, to_rows(rows), out);
}

void scale_each(const Views& self, const RowList& rows, nb::handle factors) {
  const auto in = self.array<double>(factors);
  const nb::gil_scoped_release release;
  scale_rows(self.writes, to_rows(rows), in);
}

}  // namespace

void bind_views(nb::module_& module) {
  using NoGil = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Question>(module, "Question")
      .def(nb::init<double, double, double, double, bool>(), "order"_a, "max_norm"_a, "eps"_a,
           "peak"_a, "float64"_a);
  module.def("finish", &finish_cpu, "message"_a, "question"_a, "norm"_a);
  module.def("clip_norm", &clip_norm_alone, "grads"_a, "max_norm"_a, "order"_a, "eps"_a, "norm"_a);
  nb::class_<Views>(module, "Views")
      .def(nb::init<const nb::list&, bool, int, bool>(), "tensors"_a, "writable"_a,
           "device"_a = kHost, "for_cuda"_a = false)
      .def_ro("count", &Views::count)
      .def_ro("rest", &Views::rest)
      .def_ro("cuda_devices", &Views::cuda_devices)
      .def_ro("has_float64", &Views::has_float64)
      .def_ro("has_complex", &Views::has_complex)
      .def("measure", &measure_cpu, "message"_a, "order"_a, "peak"_a, "exact"_a, "parts"_a.none())
      .def(
          "scale", [](const Views& self, double factor) { scale(self.writes, factor); }, "factor"_a,
          NoGil())
      .def(
          "clamp", [](const Views& self, double limit) { clamp(self.writes, limit); }, "limit"_a,
          NoGil())
      .def("row_squares", &squares, "rows"_a, "sums"_a)
      .def("scale_rows", &scale_each, "rows"_a, "factors"_a)
      .def("cuda_measure", &measure_cuda, "stream"_a, "message"_a, "order"_a, "workspace"_a,
           "parts"_a.none())
      .def("cuda_finish", &finish_cuda, "stream"_a, "message"_a, "question"_a, "outcome"_a,
           "norm"_a)
      .def(
          "cuda_scale",
          [](const Views& self, std::uintptr_t stream, nb::handle factor) {
            cuda::scale(self.queue(stream), self.writes, self.array<double>(factor, 1).data());
          },
          "stream"_a, "factor"_a)
      .def(
          "cuda_clamp",
          [](const Views& self, std::uintptr_t stream, double limit) {
            cuda::clamp(self.queue(stream), self.writes, limit);
          },
          "stream"_a, "limit"_a);
}

}  // namespace gradclip::python
