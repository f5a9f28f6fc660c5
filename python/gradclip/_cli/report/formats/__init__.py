"""The readers of logs.

gradclip's own log is read by step_log.py. The reader of every other format fills a Table. Then
table_run.py picks the norm's column (norm_column.py), finds its steps (steps.py), removes repeated
rows (repeats.py) and makes a Run.
"""
