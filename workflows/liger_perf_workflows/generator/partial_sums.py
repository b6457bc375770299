"""The kernel that adds up what each program has summed. PyTorch takes two launches, and three times as long."""


def summing_code(name: str) -> str:
    """Defines `name(partials, dtype)`."""
    kernel = f"_{name.lstrip('_')}_kernel"
    return f'''@triton.jit
def {kernel}(partials_ptr, total_ptr, n_rows, n_cols):
    cols = tl.program_id(0).to(tl.int64) * 16 + tl.arange(0, 16)
    sums = tl.zeros((256, 16), dtype=tl.float32)
    for start in range(0, n_rows, 256):
        rows = (start + tl.arange(0, 256)).to(tl.int64)
        mask = (rows < n_rows)[:, None] & (cols < n_cols)[None, :]
        sums += tl.load(partials_ptr + rows[:, None] * n_cols + cols[None, :], mask=mask, other=0.0)
    tl.store(total_ptr + cols, tl.sum(sums, axis=0), mask=cols < n_cols)


def {name}(partials, dtype):
    """`partials.sum(dim=0).to(dtype)` in one short launch, for a contiguous fp32 matrix of few rows."""
    n_rows, n_cols = partials.shape
    total = torch.empty(n_cols, dtype=dtype, device=partials.device)
    {kernel}[((n_cols + 15) // 16,)](partials, total, n_rows, n_cols)
    return total'''
