"""What ATen does for a call: its iterators, hidden copies and casts. The engine may do the work otherwise."""
