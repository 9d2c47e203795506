"""The four kinds as typed models, their validation, and the names that the product uses."""
