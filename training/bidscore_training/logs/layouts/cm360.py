"""Campaign Manager 360's reports, which are plain tables of counts. DCM is its older name."""

from bidscore_training.logs.layouts.vendor import Vendor

VENDOR = Vendor("impressions", aliases={"domain": ("Site (CM360)", "Site (DCM)")})
