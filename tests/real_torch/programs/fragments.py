"""Keeps a small result after each ever larger temporary. Its argument is the change that an edit stands for."""

import contextlib
import sys

import torch

CHANGE = sys.argv[1]
POOL = torch.cuda.MemPool()
results = []


def keep_result():
    if CHANGE == "release":
        results.clear()
    with torch.cuda.use_mem_pool(POOL) if CHANGE == "pool" else contextlib.nullcontext():
        results.append(torch.empty((9 if CHANGE == "scale" else 18) << 20, device="cuda"))


def compute(length):
    if CHANGE == "empty-cache":
        torch.cuda.empty_cache()
    torch.empty(length << 20, device="cuda")


for request in range(10):
    compute(40 + 7 * request)
    if CHANGE != "drop":
        keep_result()
