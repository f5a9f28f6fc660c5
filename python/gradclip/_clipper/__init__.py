"""The Clipper: the flow, with rules, an optimizer step, a report and a history around it.

source (parameters) -> catalog (names, groups) -> decision (one step's norms) -> runners (rules)
-> stepping (optimizers, loss scale) -> report -> ledger (counts, log)
"""
