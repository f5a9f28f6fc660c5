"""The portable path: the engine's passes (include/gradclip/executor.hpp) in torch's operators.

It serves every device and tensor subclass that the kernels do not. Nothing here makes the host wait
for a device, so a choice that depends on a tensor's value is a mask, and never an `if` statement.
The engine calls these functions under `torch.no_grad()`. See docs/portable.md.

A step goes through the modules in this order:

1. `executor` takes the tensors, once `checks` has found that no operator will fail on them.
2. `measuring` reduces the gradients to a few numbers.
3. `header` and `partial_norm` write the message that the ranks all-reduce.
4. `decision` turns the reduced message into the norm and the clip factors.
5. `writing` multiplies or clamps the gradients. `rows` has the passes for rules such as AGC.

`devices`, `floats` and `pieces` are helpers for all of these.
"""

from gradclip._backend.portable.decision import decide, factor_for_norm
from gradclip._backend.portable.devices import widest_dtype
from gradclip._backend.portable.executor import TorchExecutor
from gradclip._backend.portable.header import new_message

__all__ = ["TorchExecutor", "decide", "factor_for_norm", "new_message", "widest_dtype"]
