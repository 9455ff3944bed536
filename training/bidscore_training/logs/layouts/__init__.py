"""Where each kind of export keeps the columns of a table.

To add a vendor, write a module here that defines `VENDOR` (see vendor.py), and name it in `registry.VENDOR_MODULES`.
A file that no vendor recognises is read by its headings: see plain_table.py and event_table.py.
"""
