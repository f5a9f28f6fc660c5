"""`gradclip compare`: finds the first step at which the gradients of two runs differ.

alignment.py pairs the steps of the two logs. comparison.py compares their global norms, and then
asks each kind of finer evidence, such as layer_norms.py. text.py words the result.
"""
