"""CUDA graphs as a CPU can imitate them, with the properties that make a real one go wrong.

A capture refuses to read a value, and changes nothing. A replay runs no Python of the step's: it repeats the
same operations with the same constants on the same memory.
"""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.replays, self._overwritten = [], 0, []

    def capture_begin(self, pool, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    def replay(self):
        self.replays += 1
        for operation, arguments, options, results in self.operations:
            for old, new in zip(results, tree_leaves(operation(*arguments, **options)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        if WAITING & set(operation.tags) or operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        options, schema = options or {}, operation._schema.arguments
        given = dict(zip((each.name for each in schema), arguments, strict=False)) | options
        written = [given[each.name] for each in schema if each.alias_info and each.alias_info.is_write]
        self._overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = operation(*arguments, **options)
        # Detached, so that a parameter which is given new memory is still read in its old place.
        held = tree_map_only(torch.Tensor, torch.detach, (arguments, options, tree_leaves(result)))
        self.operations.append((operation, *held))
        return result


def imitate_cuda(monkeypatch):
    """Tensors take the code's paths for a GPU, and graphs are recorded. Returns the list that they join."""
    graphs = []

    def new_graph():
        graphs.append(RecordedGraph())
        return graphs[-1]

    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", new_graph)
    for name in ("Stream", "current_stream", "graph_pool_handle", "empty_cache"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    return graphs
