import torch


def infer_device():
    return "cuda" if torch.cuda.is_available() else "cpu"


def infer_device_arch():
    if infer_device() != "cuda":
        return "cpu"
    if torch.version.hip:
        return "cdna"
    return {8: "ampere", 9: "hopper"}.get(torch.cuda.get_device_capability()[0], "newer")
