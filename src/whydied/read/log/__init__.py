"""CI logs, as they arrive. This package reports what a log says; `diagnose.log` decides what that means.

`sources` opens files and archives, and `text` cuts a log into pages. `scan` searches each page for cheap triggers, and
shows only those lines to the readers: `runners`, `statuses`, `python_stacks`, `native_stacks`, `apple` and `setting`.
`progress` follows the tests in between, in bulk.
"""
