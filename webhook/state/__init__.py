"""What admission looks things up in: caches fed by watches, or files."""
