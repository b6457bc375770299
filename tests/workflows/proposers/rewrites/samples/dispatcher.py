"""Picks a backend as Liger's dispatcher does. The one in PyTorch knows no modes, and overwrites its input."""

import importlib
from types import SimpleNamespace


def with_torch(work, skip, *, mode=None):
    assert mode is None
    gap = (work - 1) * (skip == 0)[:, None]
    return gap * gap, work.copy_(2 * gap)


_registered = {"torch": with_torch}


def register_op(op, impl_name, modes):
    return lambda function: _registered.setdefault(impl_name, function)


def resolve_impl(op, requested=None, device=None):
    importlib.import_module("liger_kernel.ops.backends._triton.sample")
    name = requested or "triton"
    return SimpleNamespace(impl_name=name, call=_registered[name])


def dispatch(op, *args, impl=None, **options):
    return resolve_impl(op, impl).call(*args, **options)
