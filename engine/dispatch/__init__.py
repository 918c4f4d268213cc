"""From a call to its kernels: schemas, the op registry, variants, and the trace."""
