import torch


def backward(*tensors):
    torch.free(torch.empty(1))
