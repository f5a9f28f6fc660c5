"""`gradclip report`: read a run's log (formats/), find its spikes, sum it up, print and plot it.
`gradclip compare` reads two logs in the same way.

Nothing here imports torch, except to replay a rule.
"""
