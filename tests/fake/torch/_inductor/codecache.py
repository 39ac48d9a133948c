print("as on PyTorch 2.1, this import forks compile workers")
