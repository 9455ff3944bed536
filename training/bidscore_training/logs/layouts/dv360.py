"""Display & Video 360's reports, which write an app as Puzzle - Android (com.acme.puzzle)."""

from bidscore_training.logs.layouts.vendor import Vendor

_PLATFORM = r"(?:android|ios|roku|(?:amazon )?fire|apple|tvos|samsung|lg|vizio|xbox|playstation)"

VENDOR = Vendor("impressions", app_pattern=rf".* - {_PLATFORM}\b[^()]*\((\S+)\)")
