"""An accelerator that is not there, for finding tensors on the wrong device.

It is torch's spare device type, and each of its storages stands for one on the host. Operators run
on the host, and refuse what CUDA refuses: arguments on both sides. As `apple` it also lacks what
Apple's MPS lacks. Importing this module changes torch for the whole process.
"""

import contextlib
import types

import torch
from torch import Tensor
from torch._library.custom_ops import OPDEFS
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from fastgda.graph.features import LazyMatrix
from fastgda.scale import batches
from fastgda_kernels import backends

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_COPYING = {aten.copy_, aten._to_copy}
_storage_of = torch._C.TensorBase.untyped_storage


class _Runtime(backend_registration._DummyBackendModule):
    def get_rng_state(self, device=None):
        return torch.empty(0)

    def set_rng_state(self, state, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16]


backend_registration._setup_privateuseone_for_python_backend("pretend", _Runtime())
DEVICE = torch.device("pretend", 0)


class _Outline(Tensor):
    """The shape and type of a tensor on the device, without memory."""

    @classmethod
    def __torch_dispatch__(cls, operator, *_, **__):
        assert operator.overloadpacket is aten._has_compatible_shallow_copy_type, operator
        return True


class _Sparse(_Outline):
    """A sparse tensor has no storage, so every call on it is passed to its `twin` on the host."""

    is_sparse, layout, device, is_cpu = True, torch.sparse_coo, DEVICE, False

    @classmethod
    def __torch_function__(cls, function, _, args=(), kwargs=None):
        kwargs, stays = kwargs or {}, function is not Tensor.cpu
        if function is Tensor.to:
            places = {name: value for name, value in kwargs.items() if name != "copy"}
            target = torch._C._nn._parse_to(*args[1:], **places)[0]
            stays = target is None or target.type != "cpu"
        else:
            _require_one_side(function, tree_leaves((args, kwargs)))
        with _disable_current_modes():
            found = function(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
            return tree_map(_on_device, found) if stays else found


def _is_there(value):
    device = value.device if isinstance(value, Tensor) else value
    return isinstance(device, torch.device) and device.type == DEVICE.type


def _on_device(twin):
    if not isinstance(twin, Tensor):
        return twin
    kind = {"dtype": twin.dtype, "device": DEVICE}
    if twin.is_sparse:
        sparse = Tensor._make_wrapper_subclass(_Sparse, twin.shape, **kind)
        sparse.twin = twin
        return sparse
    layout = twin.shape, twin.stride(), twin.storage_offset()
    tensor = torch._C._acc.create_empty_tensor((0,), twin.dtype)
    with torch._C.DisableTorchFunctionSubclass():
        tensor.data = Tensor._make_wrapper_subclass(_Outline, *layout, **kind)
    _storage_of(tensor).twin = _storage_of(twin)
    return tensor


def _on_host(value):
    if not _is_there(value):
        return value
    if isinstance(value, torch.device | _Sparse):
        return getattr(value, "twin", torch.device("cpu"))
    layout = value.storage_offset(), value.shape, value.stride()
    return torch.empty(0, dtype=value.dtype).set_(_storage_of(value).twin, *layout)


def _require_one_side(operator, values):
    """A number on the host may meet any tensor."""
    if any(isinstance(each, Tensor) and not _is_there(each) and each.dim() for each in values):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")


class _Accelerator(TorchDispatchMode):
    def __init__(self, is_apple):
        super().__init__()
        self.is_apple = is_apple

    def __torch_dispatch__(self, operator, kinds, args=(), kwargs=None):
        kwargs = kwargs or {}
        if LazyMatrix in kinds:
            return NotImplemented
        if not any(map(_is_there, tree_leaves((args, kwargs)))):
            return operator(*args, **kwargs)
        if operator.overloadpacket is aten._has_compatible_shallow_copy_type:
            return True
        if operator.namespace == "fastgda":
            with self, torch.no_grad():
                return OPDEFS[operator._schema.name]._init_fn(*args, **kwargs)
        if not operator.has_kernel_for_dispatch_key("CPU"):
            with self:
                if (found := operator.decompose(*args, **kwargs)) is not NotImplemented:
                    return found
        return self._run(operator, args, kwargs)

    def _run(self, operator, args, kwargs):
        self._check(operator, args, kwargs)
        twins, options = tree_map(_on_host, (args, kwargs))
        found = operator(*twins, **options)
        stays = _is_there(kwargs.get("device") or DEVICE)
        if (
            self.is_apple
            and stays
            and torch.float64
            in [each.dtype for each in tree_leaves(found) if isinstance(each, Tensor)]
            and operator.overloadpacket is not aten.copy_
        ):
            raise TypeError(f"Cannot convert a MPS Tensor to float64 dtype, in {operator}")
        given = zip(tree_leaves((twins, options)), tree_leaves((args, kwargs)), strict=True)
        written = {id(twin): each for twin, each in given} if operator._schema.is_mutable else {}

        def result(twin):
            if not isinstance(twin, Tensor) or id(twin) not in written:
                return _on_device(twin) if stays else twin
            if (own := written[id(twin)]).shape != twin.shape or own.stride() != twin.stride():
                own.data = _on_device(twin)
            return own

        return tree_map(result, found)

    def _check(self, operator, args, kwargs):
        family = operator.overloadpacket
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected the device's generator, but found the CPU's")
        if self.is_apple and family is aten.segment_reduce:
            raise NotImplementedError(f"{operator} is not implemented for the MPS device")
        if family in _COPYING or kwargs.get("device"):
            return
        if (family in _INDEXING or operator._schema.is_mutable) and not _is_there(
            tree_leaves(args)[0]
        ):
            raise RuntimeError(f"Expected the host's tensors for one on the host, in {operator}")
        checked = args[2:] if family in _INDEXING else (args, kwargs)  # indices may be the host's
        _require_one_side(operator, tree_leaves(checked))


class _NoThread(contextlib.nullcontext):
    """Modes belong to a thread, so batches are fetched in this one."""

    def __enter__(self):
        return self

    def submit(self, function, *args):
        return types.SimpleNamespace(result=lambda: function(*args))


def _route(owner, name, there):
    """Calls of `owner.name` that have a tensor of the device go to `there(original, ...)`."""
    original = getattr(owner, name)

    def routed(*args, **kwargs):
        if any(isinstance(each, Tensor) and _is_there(each) for each in args):
            return there(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, routed)


def _via_host(original, *args, **kwargs):
    _require_one_side(original, args)
    with _disable_current_modes():
        return _on_device(original(*map(_on_host, args), **tree_map(_on_host, kwargs)))


@contextlib.contextmanager
def pretending(kind):
    """`kind` is "nvidia" or "apple". Kernels take their plain form."""
    is_there = property(_is_there)
    Tensor.is_cuda, Tensor.is_mps = (is_there if kind == each else False for each in KINDS)
    with _Accelerator(kind == "apple"):
        yield DEVICE


KINDS = ("nvidia", "apple")
torch._C._set_only_lift_cpu_tensors(True)
_library = torch.library.Library("aten", "IMPL")
for _key in "PrivateUse1", "AutogradPrivateUse1":
    _library.impl("_has_compatible_shallow_copy_type", lambda *_: True, _key)
_route(torch, "sparse_coo_tensor", _via_host)
_route(Tensor, "untyped_storage", lambda original, x: original(x).twin)
_route(
    Tensor,
    "data_ptr",
    lambda _, x: _storage_of(x).twin.data_ptr() + x.storage_offset() * x.itemsize,
)
_route(Tensor, "__deepcopy__", lambda _, x, memo: memo.setdefault(id(x), x.detach().clone()))
torch.inference_mode = lambda mode=True, real=torch.inference_mode: (
    torch.no_grad() if mode else real(False)
)
torch.cuda.device_of = lambda x: contextlib.nullcontext()
backends.triton_works = lambda device: False
batches.ThreadPoolExecutor = _NoThread
