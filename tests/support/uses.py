"""Things that PyTorch does to a model. Each use takes a model and an input, and returns tensors.

Where a use records the model, it is then given another input, so that a baked-in result shows.
"""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch import func
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.autograd import forward_ad, functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.support.parity import assert_close

KINDS = ["LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"]
DYNAMIC = quantization.default_dynamic_qconfig


class Layers(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.core = getattr(torch.nn, kind)(3, 4, batch_first=True)
        self.deep = getattr(torch.nn, kind)(4, 2, 2, bidirectional=True)

    def forward(self, x):
        y, state = self.core(x)
        return self.deep(self.core(x, state)[0] + y)[0]


class Steps(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.core = getattr(torch.nn, kind)(3, 4)

    def forward(self, x):
        return self.core(x[:, 1], self.core(x[:, 0]))[0]


def model_of(kind):
    torch.manual_seed(0)
    return Steps(kind) if kind.endswith("Cell") else Layers(kind)


def weight_name(model):
    return "weight_hh" if isinstance(model, Steps) else "weight_hh_l0"


def gradients(model, x, call=None):
    x = x.clone().requires_grad_()
    y = (model if call is None else call)(x)
    return y, *torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])


def changed(change):
    """A use that changes the model, and then trains it."""

    def use(model, x):
        change(model)
        return gradients(model, x)

    return use


def recorded(record):
    return lambda model, x: record(model, x)(x.cos())


def within(context):
    def use(model, x):
        with context():
            return gradients(model, x)

    return use


def saved_and_loaded(save, load, saved):
    save(saved, file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


def onnx(**options):
    def record(model, x):
        runtime = pytest.importorskip("onnxruntime", reason="needs the test extra")
        file = io.BytesIO()
        if program := torch.onnx.export(model.eval(), (x,), None if options["dynamo"] else file, **options):
            file.write(program.model_proto.SerializeToString())
        session = runtime.InferenceSession(file.getvalue())
        return lambda x: torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])

    return recorded(record)


def exported(**options):
    def record(model, x):
        program = torch.export.export(model, (x,), **options)
        assert "rnnlg_cuda." not in program.graph_module.code  # so that it runs where we are not installed
        return program.module()

    return recorded(record)


def quantised(*chosen, by=quantization.quantize_dynamic, **options):
    def use(model, x):
        result = by(model, *chosen, **options)
        converted = ["quantized" in type(module).__module__ for module in result.children()]
        return result(x), torch.tensor(converted).float()

    return use


def marked_and_converted(model):
    model.qconfig = DYNAMIC
    quantization.propagate_qconfig_(model.eval())
    return quantization.convert(model, quantization.get_default_dynamic_quant_module_mappings())


def through_fx(model, mapping):
    return quantize_fx.convert_fx(
        quantize_fx.prepare_fx(model.eval(), mapping(model), (torch.ones(2, 3, 3),))
    )


def by_torchs_class(model):
    return quantization.QConfigMapping().set_object_type(
        getattr(torch.nn, type(model.core).__name__), DYNAMIC
    )


def by_pattern(model):
    return quantization.QConfigMapping().set_module_name_regex("co.*", DYNAMIC)


def sharded(model, x):
    with one_process_group():
        for module in (*model.children(), model):
            fully_shard(module, mesh=init_device_mesh("cpu", (1,)))
        model(x).sin().sum().backward()
        return [p.grad.full_tensor() for p in model.parameters()]


def forward_mode(model, x):
    with torch.backends.mkldnn.flags(enabled=False), forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


def with_other_weights(model, x):
    weights = {name: p.detach().cos().requires_grad_() for name, p in model.named_parameters()}
    y = func.functional_call(model, weights, x)
    return y, *torch.autograd.grad(y.sum(), list(weights.values())), model(x)


def gradient_of_weights(model, x):
    loss = lambda weights: func.functional_call(model, weights, x).sum()  # noqa: E731
    return tuple(func.grad(loss)(dict(model.named_parameters())).values())


def twice_differentiated(model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), list(model.parameters()))


def flops(model, x):
    with FlopCounterMode(display=False) as counter:
        y = model(x)
    return y, torch.tensor(float(counter.get_total_flops()))


def watched(model, x):
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **(kwargs or {}))

    with Watcher():
        y = model(x)
    return y, torch.tensor(float(sum(name.startswith(("lstm", "gru", "rnn")) for name in seen)))


class Marked(torch.Tensor):
    pass


def on_a_subclass(model, x):
    y = model(x.as_subclass(Marked))
    assert type(y) is Marked
    return y.as_subclass(torch.Tensor)


def on_fake_tensors(model, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        shape = model(mode.from_tensor(x)).shape
    return torch.tensor(shape)


def built_on_meta(model, x):
    weights = copy.deepcopy(model.state_dict())
    shape = model.to("meta")(x.to("meta")).shape
    model.load_state_dict(weights, assign=True)
    return model(x), torch.tensor(shape)


def with_another_default(model, x):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            y, *rest = gradients(model, x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert y.dtype == torch.float32
    return y, *rest


def initialised(chosen):
    def initialise(module):
        if chosen(module):
            torch.nn.init.constant_(next(module.parameters()), 0.3)

    return changed(lambda model: model.apply(initialise))


def written_unseen(model, x):
    with torch.no_grad():
        before = model(x)
        weight = getattr(model.core, weight_name(model))
        weight.data.mul_(2)
        weight.detach().numpy()[0] = 1
        return before, model(x)


def weight_dropped(model):
    name = weight_name(model)
    model.core.raw = model.core._parameters.pop(name)
    model.core.register_forward_pre_hook(lambda module, _: setattr(module, name, module.raw.tril()))


def strided(model):
    for p in model.parameters():
        p.data = torch.stack([p.data, p.data], dim=-1)[..., 0]


def hooked(model):
    model.core.register_forward_pre_hook(lambda _, given: (given[0] * 2, *given[1:]))
    getattr(model.core, weight_name(model)).register_hook(lambda grad: grad + 1)


def optimised(model, x):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(2):
        optimiser.zero_grad()
        model(x).square().sum().backward()
        optimiser.step()
    return model(x)


def state_changed_in_place(model, x):
    result = model.core(x[:, 0] if isinstance(model, Steps) else x)
    state = result if isinstance(model, Steps) else result[1]
    parts = state if isinstance(state, tuple) else (state,)
    return [part.detach_().mul_(2).view(-1) for part in parts]


def packed(model, x):
    if isinstance(model, Steps):
        return model(x)
    return model.core(pack_padded_sequence(x, torch.tensor([2, 3]), True, enforce_sorted=False))[0].data


@contextmanager
def one_process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def distributed(model, x):
    with one_process_group():
        torch.nn.parallel.DistributedDataParallel(model)(x).sin().sum().backward()
    return [p.grad for p in model.parameters()]


def with_backward_hook(model, x):
    seen = []
    model.core.register_full_backward_hook(lambda _, inputs, outputs: seen.append(inputs[0]))
    return *gradients(model, x), *seen


def averaged(model, x):
    mean = torch.optim.swa_utils.AveragedModel(model)
    mean.update_parameters(model), optimised(model, x), mean.update_parameters(model)
    return mean(x)


def made_again(model, x):
    """As `skip_init` and sharding do: no memory, then empty memory, then fresh weights."""
    model.to("meta").to_empty(device="cpu")
    for module in model.children():
        module.reset_parameters()
    return model(x)


def under_autocast(model, x):
    # Torch's LSTM calls oneDNN even on a processor for which it has no bfloat16.
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(False, allow_tf32=None):
        y = model(x)
    assert_close(y.float(), model(x), 3e-2)
    return torch.tensor(y.shape)


def in_threads(model, x):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(model, [x, x.cos(), x.sin()]))


TORCHS = tuple(getattr(torch.nn, kind) for kind in KINDS)
USES = {
    "isinstance": initialised(lambda module: isinstance(module, TORCHS)),
    "class name": initialised(lambda module: type(module).__name__ in KINDS),
    "repr": lambda model, x: torch.tensor(list(repr(model).encode())),
    "deepcopy": lambda model, x: gradients(copy.deepcopy(model), x),
    "pickle": lambda model, x: gradients(pickle.loads(pickle.dumps(model)), x),
    "jit.trace": recorded(torch.jit.trace),
    "jit.trace, longer": lambda model, x: torch.jit.trace(model, x)(torch.cat([x, x.cos()], dim=1)),
    "jit.script": recorded(
        lambda m, x: saved_and_loaded(torch.jit.save, torch.jit.load, torch.jit.script(m))
    ),
    "jit.freeze": recorded(lambda model, x: torch.jit.freeze(torch.jit.script(model.eval()))),
    "onnx by tracing": onnx(dynamo=False),
    "onnx by export": onnx(dynamo=True, verbose=False),
    "export": exported(strict=False),
    "strict export": exported(strict=True),
    "fx": recorded(lambda model, x: torch.fx.symbolic_trace(model)),
    "make_fx": recorded(lambda model, x: make_fx(model)(x)),
    "make_fx, before dispatch": recorded(lambda model, x: make_fx(model, pre_dispatch=True)(x)),
    "compile": lambda model, x: gradients(model, x, torch.compile(model, backend="eager")),
    "quantize_dynamic": quantised(),
    "quantize_dynamic, by class": quantised(set(TORCHS) - {torch.nn.RNN}),
    "forward mode": forward_mode,
    "jacrev": lambda model, x: func.jacrev(model)(x),
    "jacfwd": lambda model, x: func.jacfwd(model.double())(x.double()),
    "func.grad": gradient_of_weights,
    "functionalize": lambda model, x: func.functionalize(model)(x),
    "vmap": lambda model, x: func.vmap(model)(torch.stack([x, x.cos()])),
    "functional_call": with_other_weights,
    "batched gradients": lambda model, x: functional.jacobian(model, x, vectorize=True),
    "second derivatives": twice_differentiated,
    "checkpoint": lambda m, x: gradients(m, x, lambda x: checkpoint(m, x, use_reentrant=False)),
    "save_on_cpu": within(torch.autograd.graph.save_on_cpu),
    "anomaly detection": within(torch.autograd.detect_anomaly),
    "profiler": within(torch.autograd.profiler.profile),
    "inference_mode": lambda model, x: torch.inference_mode()(model)(x),
    "flop counter": flops,
    "function mode": watched,
    "tensor subclass": on_a_subclass,
    "fake tensors": on_fake_tensors,
    "meta device": built_on_meta,
    "default dtype and device": with_another_default,
    "float64": lambda model, x: gradients(model.double(), x.double()),
    "complex": lambda model, x: torch.view_as_real(model.to(torch.complex64)(x + 1j)),
    "sparse input": lambda model, x: model.core(x[:, 0].to_sparse())[0],
    "empty batch": lambda model, x: tensors(model.core(x[:0, 0] if isinstance(model, Steps) else x[:0]))[0],
    "weight_norm": changed(lambda m: parametrizations.weight_norm(m.core, weight_name(m))),
    "old weight_norm": changed(lambda m: torch.nn.utils.weight_norm(m.core, weight_name(m))),
    "orthogonal": changed(lambda m: parametrizations.orthogonal(m.core, weight_name(m))),
    "prune": changed(lambda m: prune.l1_unstructured(m.core, weight_name(m), 0.5)),
    "weight drop": changed(weight_dropped),
    "strided weights": changed(strided),
    "one flat vector": changed(
        lambda m: torch.nn.utils.vector_to_parameters(torch.randn(999), m.parameters())
    ),
    "shared memory": changed(torch.nn.Module.share_memory),
    "hooks": changed(hooked),
    "writes through data and numpy": written_unseen,
    "an optimiser": optimised,
    "state changed in place": state_changed_in_place,
    "threads": in_threads,
    "a packed sequence": packed,
    "DistributedDataParallel": distributed,
    "DataParallel": lambda model, x: gradients(model, x, torch.nn.DataParallel(model)),
    "backward hook": with_backward_hook,
    "averaged weights": averaged,
    "to_empty": made_again,
    "autocast": under_autocast,
    "spectral_norm": changed(lambda m: parametrizations.spectral_norm(m.core, weight_name(m))),
    "saved whole": lambda m, x: saved_and_loaded(torch.save, partial(torch.load, weights_only=False), m)(x),
    "reentrant checkpoint": lambda m, x: checkpoint(m, x.requires_grad_(), use_reentrant=True),
    "hessian": lambda model, x: functional.hessian(lambda x: model(x).square().sum(), x[:1]),
    "quantize_dynamic, to float16": quantised(None, torch.float16),
    "quantize_dynamic, in place": quantised(inplace=True),
    "quantize_dynamic, by name": quantised({"core"}),
    "quantize_dynamic, of other classes": quantised({torch.nn.Linear}),
    "quantize_dynamic, but for a class": quantised(
        {"": DYNAMIC, torch.nn.GRU: None, torch.nn.LSTMCell: None}
    ),
    "quantize_dynamic, but for a name": quantised(dict.fromkeys(TORCHS, DYNAMIC) | {"core": None}),
    "quantisation by hand": quantised(by=marked_and_converted),
    "quantisation of a graph": quantised(by_torchs_class, by=through_fx),
    "quantisation of a graph, by pattern": quantised(by_pattern, by=through_fx),
    "quantize_dynamic, by the module's own class": lambda m, x: quantised({type(m.core)})(m, x),
    "fully_shard": sharded,
}


def tensors(result):
    return [result] if isinstance(result, torch.Tensor) else list(result)
