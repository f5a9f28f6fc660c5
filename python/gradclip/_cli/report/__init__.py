"""The commands `gradclip report` and `gradclip compare`.

load.py reads a log into a Run, with the readers in formats/. For the report, spikes.py analyzes the
norms, summary.py gathers the results, and text.py and plot.py present them. compare/ compares two
runs. Nothing here imports torch, except replay.py, which is imported only for --rule.
"""
