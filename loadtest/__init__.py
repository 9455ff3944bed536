"""The locust load test."""
