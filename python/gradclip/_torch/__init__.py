"""All that gradclip knows of torch's internals: tensors, modules, FSDP, groups and scalers."""
