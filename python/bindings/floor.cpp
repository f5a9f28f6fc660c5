// The class Floor, with which the benchmarks time bare memory traffic.
#include "bench/floor.hpp"

#include <stdexcept>

#include "tensor.hpp"

namespace gradclip::python {
namespace {

class Floor {
 public:
  explicit Floor(const nb::list& list) : tensors_(nb::steal(PyList_AsTuple(list.ptr()))) {
    std::vector<Dim> dims;
    for (const nb::handle tensor : list) {
      const std::optional<Exported> exported = Exported::from(tensor);
      const std::optional<View> view = exported ? exported->view(dims) : std::nullopt;
      if (!view || exported->device() != kHost || !view->dims.empty()) {
        throw std::invalid_argument("Floor takes only dense floating-point tensors on the CPU.");
      }
      views_.push_back(*view);
    }
  }

  void touch(bool read, bool rewrite) const { bench::touch(views_, read, rewrite); }

 private:
  nb::object tensors_;  // Keeps the memory alive.
  std::vector<View> views_;
};

}  // namespace

void bind_floor(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Floor>(module, "Floor")
      .def(nb::init<const nb::list&>(), "tensors"_a)
      .def("touch", &Floor::touch, "read"_a, "rewrite"_a, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace gradclip::python
