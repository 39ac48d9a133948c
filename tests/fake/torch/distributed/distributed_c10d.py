from types import SimpleNamespace


def _update_default_pg(group):
    pass


def init_process_group(rank, world_size):
    _update_default_pg(SimpleNamespace(rank=lambda: rank, size=lambda: world_size))


def destroy_process_group():
    _update_default_pg(None)
