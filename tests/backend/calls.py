import torch


def tensors(*shapes, dtype=torch.float32):
    return [torch.randn(each, dtype=dtype, requires_grad=True) for each in shapes]


def norm(x, weight):
    wide = x.to(torch.float32)
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)
