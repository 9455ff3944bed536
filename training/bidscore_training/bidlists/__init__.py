"""Writes `bidscore export`: a campaign's scores, as the lists of domains that buying platforms take."""
