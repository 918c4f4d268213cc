"""What a process may choose before it imports the engine."""

# The rarer ops wait for `registry.load_postponed`. Only `opscope explain`, which must start quickly, asks.
postpones_ops = False
