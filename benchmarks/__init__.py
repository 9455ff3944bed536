"""Everything that measures bidscore beside a peer. docs/benchmarks.md has the commands and the figures."""
