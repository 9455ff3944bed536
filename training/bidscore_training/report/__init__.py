"""Writes `bidscore report`: one HTML file. The modules gather its data, and the scripts beside them draw it."""
