"""From users' files to typed tables. `workspace.py` is the way in.

A file goes through these steps, a block of rows at a time:

1. `formats/` splits it into rows and cells.
2. `layouts/` says where it keeps each column of a table in `schema/`, and `texts.py` gets that text.
3. `parsing.py` turns the text into values.
4. `reader.py` drops the rows that cannot be used, and counts each under a reason.
5. An engine (`engines.py` or `spark.py`) stores the rest, and runs SQL over them.
"""
