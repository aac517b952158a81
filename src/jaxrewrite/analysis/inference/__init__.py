"""The one inference: the `Value` of each expression, from the text, the callers and the run.

It calls itself, since a function is known by its callers and its callees. Its parts do so through `facts.Inference`,
which `entries` implements. Other code comes in through `analysis.summaries`.
"""
