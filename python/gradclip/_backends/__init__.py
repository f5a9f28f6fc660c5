"""The passes over memory: native on the CPU, native on CUDA, and portable everywhere else."""
