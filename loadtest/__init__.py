"""A load test with locust, which fails when the server misses a latency budget."""
