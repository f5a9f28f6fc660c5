"""`trace=`: measures each rank's and each micro-batch's own gradient, and says which stand out."""

from gradclip._clip.trace.tracer import TraceOptions, Tracer

__all__ = ["TraceOptions", "Tracer"]
