"""Certificates: read, merge, encode and issue. Pure; the time is passed in."""
