"""Turns requests into the keys and hashes that models take. Training imports the same code, so the two always agree."""
