"""A trace's findings: the rules of `explain` on observed iterators, ranked by the clock."""
