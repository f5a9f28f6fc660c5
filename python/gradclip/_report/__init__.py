"""`gradclip report`: read a run's log (formats/), find its spikes, sum it up, print and plot it.

Nothing here imports torch, except to replay a rule.
"""
