"""PostHog's export, which is a plain table of events."""

from bidscore_training.logs.layouts.vendor import Vendor

VENDOR = Vendor("events", aliases={"page": ("$current_url",)}, view_events=("$pageview",))
