"""`trace=`: says which micro-batches caused a spike, and where a NaN began.

During a step, hooks on the parameters (`gradient_hooks`) and on the model's blocks (`probes`) take
measurements, which stay on the device. The `Recorder` sorts them into micro-batches. After the
step's decision, the `Judge` turns that record into the report's entries. `Tracer` joins these up.
"""

from gradclip._clip.trace.tracer import TraceOptions, Tracer, TrainerFacts

__all__ = ["TraceOptions", "Tracer", "TrainerFacts"]
