"""An optimiser's last step, weight += value * momentum / scale, round a kernel that needs dense memory."""


def _dense_addcdiv_(weight, momentum, scale, value):
    """Stands for the C++ or Triton kernel."""
    assert weight.is_contiguous()
    weight.addcdiv_(momentum, scale, value=value)


def step_(weight, momentum, scale, *, value=1):
    _dense_addcdiv_(weight.contiguous(), momentum.contiguous(), scale.contiguous(), value)
    return weight


def fixed_step_(weight, momentum, scale, *, value=1):
    dense = weight.contiguous()
    _dense_addcdiv_(dense, momentum.contiguous(), scale.contiguous(), value)
    return weight if dense is weight else weight.copy_(dense)
