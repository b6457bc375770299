"""Half the sum of the squares of x @ weight.T, chunk by chunk, with the gradients made in forward."""

import torch

_ROWS = 8


class EnergyFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        n_rows, hidden = x.shape
        total = torch.zeros((), dtype=torch.float32, device=x.device)
        dx = torch.empty_like(x)
        dw = torch.zeros_like(weight)
        step = 8
        turns = (n_rows + step - 1) // step
        for turn in range(turns):
            rows = slice(turn * step, (turn + 1) * step)
            scores = x[rows] @ weight.t()
            total += torch.linalg.vector_norm(scores, dtype=torch.float32) ** 2 / 2
            torch.mm(scores, weight, out=dx[rows])
            dw.addmm_(scores.t(), x[rows])
            del scores
        ctx.save_for_backward(dx.view(n_rows, hidden), dw)
        return total

    @staticmethod
    def backward(ctx, upstream):
        dx, dw = ctx.saved_tensors
        return dx.mul_(upstream), dw.mul_(upstream)
