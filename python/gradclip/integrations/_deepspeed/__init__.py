"""The adapter for DeepSpeed.

- `engine` hooks the engine, and is where the adapters for trainers above DeepSpeed begin.
- `optimizers` hooks the optimizer wrapper, in whose step DeepSpeed clips.
- `gradients` finds each wrapper's gradients, and `layout` says which ranks hold them.
- `protocols` lists the attributes of DeepSpeed's objects that these modules rely on.
"""
