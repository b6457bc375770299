"""Edits to kernels of Liger 0.8.7, with the true verdict on each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    kernel: str
    old: str
    new: str
    verdict: str = "wrong"
    needs_gpu: bool = False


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
}
