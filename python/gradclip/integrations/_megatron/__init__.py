"""The adapter for Megatron-Core.

- `optimizer` replaces the optimizer's step.
- `layout` names the parameters, and says which ranks hold them.
- `groups` finds the parameters that Megatron clips by a separate norm.
- `checkpoints` carries the rule's state, and `refusals` lists what cannot be served.
- `protocols` lists the attributes of Megatron's objects that these modules rely on.
"""
