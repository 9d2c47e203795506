"""Bundles, on a real API server."""
