#include "tensor.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/runs.hpp"

namespace gradclip::python {
namespace {

// These references are never released: the module is never unloaded.
struct Torch {
  PyTypeObject* tensor;
  PyTypeObject* parameter;
  const DLPackExchangeAPI* exchange;  // Null before torch 2.10.
  nb::handle to_dlpack, storage_offset, untyped_storage, nbytes, layout_name, strided;
  // A failed export takes half a millisecond. Once one has failed, the process probably has sparse
  // gradients, so from then on each tensor's layout is checked first.
  bool checks_layout;
} torch;

nb::handle keep(nb::object object) { return object.release(); }

nb::object call(nb::handle function, nb::handle argument) {
  return nb::steal(PyObject_CallFunctionObjArgs(function.ptr(), argument.ptr(), nullptr));
}

std::optional<DType> dtype_of(DLDataType dtype) {
  const int bits = dtype.code == kDLComplex ? dtype.bits / 2 : dtype.bits;
  if (dtype.lanes != 1) return {};
  if (dtype.code == kDLBfloat && bits == 16) return DType::bfloat16;
  if (dtype.code != kDLFloat && dtype.code != kDLComplex) return {};
  if (bits == 16) return DType::float16;
  if (bits == 32) return DType::float32;
  if (bits == 64) return DType::float64;
  return {};
}

// Returns the number of elements, and whether they lie in row-major order without gaps.
std::pair<std::int64_t, bool> size_and_contiguity(const DLTensor& tensor) {
  std::int64_t size = 1;
  bool contiguous = true;
  for (int i = tensor.ndim - 1; i >= 0; --i) {
    if (tensor.strides != nullptr && tensor.shape[i] != 1 && tensor.strides[i] != size) {
      contiguous = false;
    }
    size *= tensor.shape[i];
  }
  return {size, contiguous || size == 0};
}

}  // namespace

void load_torch() {
  const nb::module_ module = nb::module_::import_("torch");
  const nb::object tensor = module.attr("Tensor");
  torch.tensor = reinterpret_cast<PyTypeObject*>(keep(tensor).ptr());
  torch.parameter =
      reinterpret_cast<PyTypeObject*>(keep(module.attr("nn").attr("Parameter")).ptr());
  torch.to_dlpack = keep(module.attr("to_dlpack"));
  torch.storage_offset = keep(tensor.attr("storage_offset"));
  torch.untyped_storage = keep(tensor.attr("untyped_storage"));
  torch.nbytes = keep(module.attr("UntypedStorage").attr("nbytes"));
  torch.layout_name = PyUnicode_InternFromString("layout");
  torch.strided = keep(module.attr("strided"));
  const nb::object table = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") == 0) return;
  const auto* api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  if (api->header.version.major == DLPACK_MAJOR_VERSION &&
      api->dltensor_from_py_object_no_sync != nullptr) {
    torch.exchange = api;
  }
}

bool is_plain(nb::handle object) {
  return Py_TYPE(object.ptr()) == torch.tensor || Py_TYPE(object.ptr()) == torch.parameter;
}

bool is_tensor(nb::handle object) { return PyObject_TypeCheck(object.ptr(), torch.tensor) != 0; }

std::optional<Exported> Exported::from(nb::handle object) {
  std::optional<Exported> result = unchecked(object);
  if (result && !result->find_storage(object)) result.reset();
  return result;
}

std::optional<Exported> Exported::unchecked(nb::handle object) {
  if (!is_plain(object)) return {};
  if (torch.checks_layout && !nb::getattr(object, torch.layout_name).is(torch.strided)) return {};
  Exported result;
  bool exported = false;
  if (torch.exchange != nullptr) {
    exported = torch.exchange->dltensor_from_py_object_no_sync(object.ptr(), &result.tensor_) == 0;
  } else {
    result.capsule_ = call(torch.to_dlpack, object);
    exported =
        result.capsule_.is_valid() && PyCapsule_IsValid(result.capsule_.ptr(), "dltensor") != 0;
    if (exported) {
      void* managed = PyCapsule_GetPointer(result.capsule_.ptr(), "dltensor");
      result.tensor_ = static_cast<DLManagedTensor*>(managed)->dl_tensor;
    }
  }
  if (!exported) {
    PyErr_Clear();  // DLPack cannot export some tensors, such as sparse and meta tensors.
    torch.checks_layout = true;
    return {};
  }
  const auto type = result.tensor_.device.device_type;
  if (type != kDLCPU && type != kDLCUDA) return {};
  return result;
}

// Returns whether all the elements lie in a storage. Freed, functional and zero tensors export
// their storage offset as a pointer, and a storage can be shrunk under its tensors.
bool Exported::find_storage(nb::handle object) {
  auto [reach, contiguous] = size_and_contiguity(tensor_);
  if (reach == 0) return true;
  if (!contiguous) {
    reach = 1;
    for (int i = 0; i < tensor_.ndim; ++i) {
      if (tensor_.strides[i] < 0) return false;
      reach += (tensor_.shape[i] - 1) * tensor_.strides[i];
    }
  }
  const std::int64_t width = tensor_.dtype.bits / 8;
  try {
    const auto offset = nb::cast<std::int64_t>(torch.storage_offset(object));
    if (reinterpret_cast<std::intptr_t>(data()) == offset * width) return false;
    storage_ = torch.untyped_storage(object);
    const auto bytes = nb::cast<std::int64_t>(torch.nbytes(storage_));
    return (offset + reach) * width <= bytes;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    return false;  // The tensor has no storage.
  }
}

int Exported::device() const {
  return tensor_.device.device_type == kDLCPU ? kHost : tensor_.device.device_id;
}

// Conj and neg bits are dropped, and nothing depends on them: norms ignore signs, and scaling and
// symmetric clamping commute with them.
std::optional<View> Exported::view(std::vector<Dim>& dims, bool by_rows) const {
  const std::optional<DType> dtype = dtype_of(tensor_.dtype);
  if (!dtype) return {};
  const bool complex = tensor_.dtype.code == kDLComplex;
  const std::int64_t pair = complex ? 2 : 1;
  const auto [size, contiguous] = size_and_contiguity(tensor_);
  View result{data(), size * pair, *dtype, complex};
  dims.clear();
  if (contiguous) return result;

  // The order of elements does not matter, so dimensions go in memory order, with stride 0 last.
  if (complex) dims.push_back({2, 1});
  for (int i = tensor_.ndim - 1; i >= 0; --i) {
    if (tensor_.shape[i] != 1) dims.push_back({tensor_.shape[i], tensor_.strides[i] * pair});
  }
  const bool keeps_rows_outermost = by_rows && tensor_.shape[0] != 1;
  sort_by_step(std::span(dims).first(dims.size() - (keeps_rows_outermost ? 1 : 0)));
  merge_dimensions(dims);
  result.dims = dims;
  return result;
}

std::pair<void*, std::size_t> Exported::dense(nb::handle object, int device, DLDataType dtype,
                                              std::int64_t least) {
  if (const auto exported = from(object); exported && exported->device() == device) {
    const DLTensor& tensor = exported->tensor_;
    const auto [size, contiguous] = size_and_contiguity(tensor);
    if (contiguous && size >= least && tensor.dtype.code == dtype.code &&
        tensor.dtype.bits == dtype.bits) {
      return {exported->data(), size};
    }
  }
  throw std::invalid_argument("A work tensor has the wrong type, dtype, device, size or strides.");
}

}  // namespace gradclip::python
