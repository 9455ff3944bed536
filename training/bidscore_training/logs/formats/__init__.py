"""File formats. Each opens a file as a `Source`: its headings, and blocks of its cells as text.

To add a text format, write a module here that defines `open_format(text)`, and name it in `registry.TEXT_FORMATS`.
"""
