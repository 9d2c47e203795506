"""Talks to the API server in raw JSON: requests, list-then-watch, and a Lease."""
