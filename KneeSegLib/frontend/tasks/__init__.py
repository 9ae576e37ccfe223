"""The Slicer module's long operations, which `KneeSegLib.frontend.server` runs.

Each one's `run_task` converts a request to a response, both of which are payloads (see `KneeSegLib.frontend.payloads`).
"""
