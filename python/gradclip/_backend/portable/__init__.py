"""The portable path: the engine's passes (include/gradclip/executor.hpp) in torch's operators.

It serves every device and tensor subclass that the kernels do not. Nothing here makes the host wait
for a device. The engine calls it under `torch.no_grad()`. See docs/portable.md.
"""

from gradclip._backend.portable.decision import decide, factor_for_norm
from gradclip._backend.portable.devices import widest_dtype
from gradclip._backend.portable.executor import TorchExecutor
from gradclip._backend.portable.header import new_message

__all__ = ["TorchExecutor", "decide", "factor_for_norm", "new_message", "widest_dtype"]
