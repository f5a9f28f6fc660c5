"""`gradclip compare`: finds the first step at which the gradients of two runs differ.

alignment.py pairs the steps of the two logs. comparison.py compares their global norms, and then
asks each kind of finer evidence, which is in layer_norms.py and sketches.py. text.py words the
result.
"""
