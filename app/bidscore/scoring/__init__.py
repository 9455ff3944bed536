"""Scores bids and sessions with a loaded model version. Nothing here knows of HTTP."""
