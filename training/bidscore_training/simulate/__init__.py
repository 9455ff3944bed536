"""Makes up logs from a random seed, to try the product on and to test it against.

Tests rely on what each seed gives, so a change in the order of the random draws changes their data.
"""
