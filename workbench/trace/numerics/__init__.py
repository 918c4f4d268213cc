"""`trace --numerics`. docs/architecture.md has the parts."""
