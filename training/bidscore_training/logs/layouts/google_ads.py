"""Google Ads's placement reports, which write an app as mobileapp::2-com.acme.puzzle."""

from bidscore_training.logs.layouts.vendor import Vendor

VENDOR = Vendor("impressions", app_pattern=r"mobileapp::\d+-(\S+)")
