"""Gives values to torch's CUDA operators, whose kernels the stand-in cannot run.

Each operator is called twice. First its real CUDA form checks the arguments, allocates and
launches, in a dry run that writes nothing. Then its CPU form computes, over the same memory.
"""

import ctypes
import functools
import numbers
import re
import warnings

import numpy
import torch
from torch import Tensor
from torch._decomp import decomposition_table

from gpu_sim import runtime

# These only allocate or describe memory, or need nothing but a copy.
NO_KERNELS = re.compile(
    "empty.*|resize.*|set_|is_.*|record_stream|_local_scalar_dense|_efficientzerotensor|_pin_memory"
)
# These call cuBLAS or the like, or read a kernel's result on the host. Each counts as one launch.
CPU_ONLY = re.compile(
    "(add|b|badd|addb)?mm_?|addmv_?|v?dot|_addmm_activation|_?linalg_(?!vector_norm).*|_cdist.*"
    "|nonzero|masked_select|_?unique.*|embedding_dense_backward|_embedding_bag.*|bincount|equal"
    "|multinomial|cumsum|repeat_interleave|index|_index_put_impl_|sort|randperm|_coalesce|_to_dense"
    "|topk"
)
# Their results have sizes that the host must wait for.
WAITING = re.compile("nonzero|masked_select|_?unique.*|bincount|equal|_coalesce")
# On a GPU these keep float32 statistics of half inputs, a mixture that their CPU forms refuse.
IN_FLOAT32 = re.compile("native_(layer|group)_norm(_backward)?")
# These have no CPU kernel, or none for half inputs and float32 results.
DECOMPOSED = re.compile("_fused_rms_norm(_backward)?|_softmax(_backward_data)?")
# Errors that are the stand-in's own: a kernel that torch compiles at its first use needs a real
# driver, CUB asks for its kernels' machine code, and a number that torch has moved to the GPU
# cannot be handed to Python.
CANNOT_RUN = re.compile(
    "nvrtc|libcuda|driver|cublas|InvalidDeviceFunction|pybind_utils", re.IGNORECASE
)

_HOST_OFFSET = runtime.sim_host_offset()
_CPU = torch.device("cpu")
_failed = set()  # Operators and dtypes that have given such an error, which takes time.
_kept = []  # The library, and the functions that graphs call.


def _map(function, value):
    if isinstance(value, (list, tuple)):
        return [_map(function, each) for each in value]
    if isinstance(value, dict):
        return {name: _map(function, each) for name, each in value.items()}
    return function(value)


def _tensors(value):
    found = []
    _map(lambda each: found.append(each) if isinstance(each, Tensor) else None, value)
    return found


def _on_host(value):
    """A CUDA tensor's own memory as a CPU tensor, and the CPU's form of any other argument."""
    if isinstance(value, torch.device):
        return _CPU
    if isinstance(value, torch.Generator):
        return None
    if not isinstance(value, Tensor) or not value.is_cuda:
        return value
    if value.is_sparse:
        return value.cpu()
    storage = value.untyped_storage()
    address = storage.data_ptr() + _HOST_OFFSET
    memory = torch._C._construct_storage_from_data_pointer(address, _CPU, storage.nbytes())
    alias = torch.empty(0, dtype=value.dtype, device=_CPU)
    alias.set_(memory, value.storage_offset(), value.shape, value.stride())
    torch._C._set_conj(alias, value.is_conj())
    torch._C._set_neg(alias, value.is_neg())
    return alias


def _cpu_form(operator):
    """Where the CPU has no kernel, torch's statement of the operator in terms of others."""
    return decomposition_table[operator] if DECOMPOSED.fullmatch(operator._opname) else operator


def _widened(value):
    return value.float() if isinstance(value, Tensor) and value.element_size() == 2 else value


def _numbers_as_tensors(operator, args):
    """In `x * 2` the operator takes a tensor, but Python is handed the number again."""
    converted = list(args)
    for i, (argument, value) in enumerate(zip(operator._schema.arguments, args, strict=False)):
        if isinstance(argument.type, torch.TensorType) and isinstance(value, numbers.Number):
            partner = next((t for t in _tensors(args) if t.dtype != torch.bool), value)
            exact = torch.tensor(numpy.array(value), device=_CPU)
            converted[i] = exact.to(torch.result_type(partner, value))
    return converted


def _stream(device):
    return ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(device.index))


def _queue(work, device):
    """Does the work now, or each time that the graph being captured is replayed."""
    if torch.cuda.is_current_stream_capturing():

        def replay(_):
            with torch.no_grad():
                work()

        _kept.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(replay))
        runtime.cudaLaunchHostFunc(_stream(device), _kept[-1], None)
    elif runtime.sim_computing():
        with torch.cuda.device(device):  # A default stream is that of the current GPU.
            work()


def _extent(tensor):
    """The address and size of the memory from its first element to its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t((last + 1) * tensor.element_size())


def _toucher(operator, args, kwargs, result, device):
    """A function that tells the runtime which memory the operator reads and writes."""
    schema = operator._schema
    given = {**dict(zip((a.name for a in schema.arguments), args, strict=False)), **kwargs}
    used = [(t, a.is_write) for a in schema.arguments for t in _tensors(given.get(a.name))]
    used += [] if schema.is_mutable else [(tensor, True) for tensor in _tensors(result)]
    dense = [(t, writes) for t, writes in used if t.is_cuda and not t.is_sparse and t.numel()]
    extents = [(*_extent(tensor), writes) for tensor, writes in dense]
    stream, name = _stream(device), operator._opname.encode()

    def touch():
        for address, size, writes in extents:
            runtime.sim_touch(stream, address, size, writes, name)

    return touch


def _fill_in(operator, args, kwargs, result):
    if not torch._C._should_allow_numbers_as_tensors(operator._opname):
        args = _numbers_as_tensors(operator, args)
    host_args, host_kwargs = _map(_on_host, (args, kwargs))
    targets = [] if operator._schema.is_mutable else _map(_on_host, _tensors(result))
    device = next(t.device for t in _tensors((args, kwargs, result)) if t.is_cuda)
    touch = _toucher(operator, args, kwargs, result, device)

    def compute():
        touch()
        given = _map(_widened, host_args) if IN_FLOAT32.fullmatch(operator._opname) else host_args
        values = _tensors(_cpu_form(operator)(*given, **host_kwargs))
        for target, value in zip(targets, values, strict=False):
            target.copy_(value)

    _queue(compute, device)


def _without_cuda_form(operator, args, kwargs):
    """Takes the results' shapes from the CPU's form too."""
    name = operator._opname
    device = next(t.device for t in _tensors((args, kwargs)) if t.is_cuda)
    with torch.cuda.device(device):
        runtime.sim_count_kernel(name.encode(), _stream(device))
    if WAITING.fullmatch(name):
        torch.cuda.current_stream(device).synchronize()
    if operator._schema.is_mutable and name.endswith("_"):
        _fill_in(operator, args, kwargs, None)
        return args[0]
    outs = {a.name: kwargs.pop(a.name) for a in operator._schema.arguments if a.is_out}
    fresh = {name: torch.empty(0, dtype=out.dtype, device=_CPU) for name, out in outs.items()}
    host_args, host_kwargs = _map(_on_host, (args, kwargs))
    compute = functools.partial(operator, *host_args, **host_kwargs, **fresh)
    result = compute()
    values = _tensors(result)
    if not values or values[0].is_sparse:
        _queue(_toucher(operator, args, kwargs, None, device), device)
        return result.to(device) if values else result
    made = [out.resize_(value.shape) for out, value in zip(outs.values(), values, strict=False)]
    made = made or [torch.empty_like(value, device=device) for value in values]
    targets = _map(_on_host, made)
    _queue(_toucher(operator, args, {**kwargs, **outs}, made, device), device)
    again = torch.cuda.is_current_stream_capturing()
    _queue(lambda: torch._foreach_copy_(targets, _tensors(compute()) if again else values), device)
    return made[0] if isinstance(result, Tensor) else tuple(made)


def _call(operator, real, cpu_only, keys, *args, **kwargs):
    with torch._C.DisableTorchFunction():
        nested = runtime.sim_set_dry_run(False)
        try:
            if "copy_" in operator._opname and any(t.is_cpu for t in _tensors(args)) and not nested:
                return real(
                    keys, *_numbers_as_tensors(operator, args), **kwargs
                )  # The runtime copies, and a download lands late.
            signature = (operator, *(tensor.dtype for tensor in _tensors(args)[:2]))
            if not cpu_only and signature not in _failed:
                runtime.sim_set_dry_run(True)
                try:
                    result = real(keys, *_numbers_as_tensors(operator, args), **kwargs)
                except RuntimeError as error:
                    if not CANNOT_RUN.search(str(error)):
                        raise
                    _failed.add(signature)
                runtime.sim_set_dry_run(False)
            if cpu_only or signature in _failed:
                return _without_cuda_form(operator, args, kwargs)
            if not nested:
                _fill_in(operator, args, kwargs, result)
            return result
        finally:
            runtime.sim_set_dry_run(nested)


def install():
    """Puts `_call` in the place of each of torch's CUDA operators."""
    library = torch.library.Library("aten", "IMPL")
    _kept.append(library)
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    wanted = [(name, "CUDA") for name in sorted({*names, "aten::copy_"})]
    wanted += [("aten::_coalesce", "SparseCUDA"), ("aten::_to_dense", "SparseCUDA")]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a kernel is being replaced.
        for name, key in wanted:
            namespace, base, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
            if namespace != "aten" or NO_KERNELS.fullmatch(base):
                continue
            operator = getattr(getattr(torch.ops.aten, base), overload or "default")
            if operator.is_view or torch.Tag.inplace_view in operator.tags:
                continue
            real = torch.library.get_kernel(operator, key).call_boxed
            kernel = functools.partial(_call, operator, real, bool(CPU_ONLY.fullmatch(base)))
            library.impl(operator, kernel, key, with_keyset=True, allow_override=True)
    # These have no CPU form.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
