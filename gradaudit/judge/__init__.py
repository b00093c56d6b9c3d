"""The method, on flat real vectors. Nothing here knows a framework.

`methods` gather evidence, `rule` gives each entry of it a status by the `principles`, `pooled` tests entries together,
and `decide` adds all that up. docs/method.md defines the terms.
"""
