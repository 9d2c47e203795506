"""Real Kubernetes programs for the tests, with no Docker and no registry."""
