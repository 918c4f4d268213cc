"""What is close enough. docs/comparing.md has the policies in a table.

`floats` compares arrays, `evaluation` runs an op's reference, and `model` says what rounding can do to a
result. `policies` and `any_kernel` make bounds of that, one for each kind of comparison.
"""
