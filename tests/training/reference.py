"""Comparison with PyTorch. Importing this skips a test module where that is absent."""

import xparray as xp
from tests.training.support import assert_close, host, import_torch, normal
from xparray import nn

torch = import_torch()


def tensor(x):
    return torch.tensor(host(x), requires_grad=xp.isdtype(x.dtype, ("real floating", "complex floating")))


def _arrays(tree):
    return [leaf for leaf in xp.tree.leaves(tree) if leaf is not None]


def compare(ours, theirs, *inputs, **options):
    """Check outputs, and the gradients of a random projection of them by the inputs and any parameters."""
    is_module = isinstance(ours, nn.Module)
    if is_module:
        ours.load_state_dict(theirs.double().state_dict())
        assert list(ours.state_dict()) == list(theirs.state_dict())
    tensors = xp.tree.map(tensor, inputs)
    outputs, pullback = xp.vjp(lambda held: _arrays(held[0](*held[1], **options)), (ours, inputs))
    their_options = {name: tensor(x).detach() if isinstance(x, xp.Array) else x for name, x in options.items()}
    expected = _arrays(theirs(*tensors, **their_options))
    seeds = xp.tree.map(lambda y: normal(*y.shape, seed=1), outputs)
    for output, reference in zip(xp.tree.leaves(outputs), expected, strict=True):
        assert_close(output, reference)
    torch.autograd.backward(expected, [torch.tensor(host(seed)) for seed in xp.tree.leaves(seeds)])
    ((grads, input_grads),) = pullback(seeds)
    for grad, reference in zip(xp.tree.leaves(input_grads), xp.tree.leaves(tensors), strict=True):
        if reference.requires_grad:
            assert_close(grad, reference.grad)
    for name, parameter in theirs.named_parameters() if is_module else ():
        assert_close(grads.state_dict()[name], parameter.grad)
