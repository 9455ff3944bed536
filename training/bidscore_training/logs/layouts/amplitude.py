"""Amplitude's export, which is a plain table of events."""

from bidscore_training.logs.layouts.vendor import Vendor

VENDOR = Vendor("events", view_events=("[amplitude] page viewed",))
