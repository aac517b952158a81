"""Record, propose, check and choose: what the public API and the commands share.

Import from the modules themselves. `survey` stays free of the checker, so that `check` starts quickly.
"""
