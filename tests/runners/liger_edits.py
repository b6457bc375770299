"""Edits to kernels of Liger 0.8.7, with the true verdict on each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    kernel: str
    old: str
    new: str
    verdict: str = "wrong"
    needs_gpu: bool = False


# A first backward with an upstream gradient of 1 has handed out the very tensor that this overwrites.
IN_THE_LAST_BACKWARD = """\
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        return grads.mul_(grad_output)
    return grads * grad_output"""

EDITS = {
    "wide-tail-unwritten": Edit("geglu", "c_row, mask=mask)", "c_row, mask=mask & (col_offsets < 8192))"),
    "int32-offsets": Edit("geglu", "tl.program_id(0).to(tl.int64)", "tl.program_id(0)", needs_gpu=True),
    "rows-dropped": Edit("rms_norm", "math.ceil(n_rows / sm_count)", "min(8, math.ceil(n_rows / sm_count))"),
    "block-narrower-than-row": Edit("geglu", "= calculate_settings(n_cols)", "= calculate_settings(min(n_cols, 8192))"),
    "padding-in-variance": Edit("layer_norm", "tl.where(mask, X_centered, 0.0)", "X_centered"),
    "second-block-lost": Edit("kl_div", "range(0, n_cols, BLOCK_SIZE)", "range(0, BLOCK_SIZE, BLOCK_SIZE)"),
    "one-position-table": Edit("rope", "cos_bs == 1,", "cos_bs >= 1,"),
    "new-in-place-write": Edit("rms_norm", "if in_place is True:", "if True:"),
    "half-precision-sum": Edit(
        "rms_norm",
        "dW_row += dY_row * (X_row * rstd_row).to(X_dtype)",
        "dW_row = (dW_row + dY_row * (X_row * rstd_row).to(X_dtype)).to(X_dtype).to(tl.float32)",
        needs_gpu=True,
    ),
    "more-warps": Edit("geglu", "num_warps=num_warps", "num_warps=max(num_warps, 8)", "right"),
    "reordered-product": Edit("relu_squared", "dy_row * 2 * relu_x", "2 * (relu_x * dy_row)", "right"),
    "bias-follows-the-weights-flag": Edit("layer_norm", "needs_input_grad[2]", "needs_input_grad[1]"),
    "output-in-the-weights-dtype": Edit(
        "layer_norm", "Y = torch.empty((n_rows, n_cols), dtype=X", "Y = torch.empty((n_rows, n_cols), dtype=W"
    ),
    "empty-batch": Edit("geglu", "a.view(-1, n_cols)", "a.view(a.numel() // n_cols, -1)"),
    "rounded-before-the-subtraction": Edit(
        "cross_entropy", "= -d_others / d", "= softmax_X_y.to(X_ptr.dtype.element_ty).to(tl.float32) - 1"
    ),
    "zero-times-minus-infinity": Edit("cross_entropy", "label_smoothing > 0", "label_smoothing >= 0"),
    "nan-swallowed": Edit("softmax", "e = tl.exp(x - m)", "e = tl.where(x - m > -200.0, tl.exp(x - m), 0.0)"),
    "four-axes-folded": Edit(
        "rms_norm", "return Y.view(*shape)", "return (Y.view(shape[0], -1, dim) if len(shape) > 2 else Y.view(*shape))"
    ),
    "second-op-of-the-file": Edit("swiglu", "d_up = dc * silu_gate", "d_up = dc * sig"),
    "gradient-scaled-in-place": Edit("tvd", "return grads * grad_output", "return grads.mul_(grad_output)"),
    "gradient-scaled-in-the-last-backward": Edit("tvd", "    return grads * grad_output", IN_THE_LAST_BACKWARD),
    "finite-first-maximum": Edit("cross_entropy", 'm = float("-inf")  #', "m = -3.0e38  #", "right"),
}
