"""The four functions, the Clipper and its step, the layout check, and tracing."""
