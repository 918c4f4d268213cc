"""What is close enough. docs/comparing.md has the policies in a table.

`floats` compares arrays, `evaluation` runs an op's reference, and `model` says what rounding can do to a
result. `policies`, `any_kernel` and `one_call` make bounds of that, one for each kind of comparison.
"""
