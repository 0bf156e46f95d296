import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import logit
from support.compiling import applicants, blobs, compiled, prepared

import scfe
from scfe._goal import ClassGoal, Range
from scfe._models.compile import Differentiable, Network
from scfe._tables import as_table

torch = pytest.importorskip("torch")
nn = torch.nn
X = blobs(n=60)[0]
IMAGES = np.random.default_rng(0).normal(size=(40, 1, 6, 6))


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


class Opaque(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.inner = nn.Sequential(*layers)

    def forward(self, x):
        return self.inner(x).squeeze()


class Forward(nn.Module):
    """`function(x, net)`, with a small stack for `net`."""

    def __init__(self, function, width=4):
        super().__init__()
        self.function = function
        self.net = nn.Sequential(nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, x):
        return self.function(x, self.net)


def batch_norm(width):
    layer = nn.BatchNorm1d(width)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return layer


def convolution(n_outputs):
    first = nn.LeakyReLU(0.5, inplace=True), nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Tanh()
    return nn.Sequential(*first, nn.Dropout(), nn.Flatten(), nn.Linear(32, n_outputs))


def goals(output, n_outputs):
    if output == "value":
        return [Range(low=0.1), Range(-0.2, 0.3)]
    return [
        ClassGoal(index, threshold)
        for index in {0, max(1, n_outputs - 1)}
        for threshold in (None, 0.4)
    ]


ENDINGS = [
    ("logits", 1, []),
    ("logits", 3, []),
    ("logits", 3, [nn.LogSoftmax(1)]),
    ("probabilities", 3, [nn.Softmax(1)]),
    ("probabilities", 1, [nn.Sigmoid()]),
    ("value", 1, []),
    ("value", 1, [nn.Tanh()]),
]


@pytest.mark.parametrize(("output", "n_outputs", "ending"), ENDINGS)
def test_a_plain_stack_is_compiled(output, n_outputs, ending):
    module = nn.Sequential(
        nn.Flatten(),
        batch_norm(4),
        nn.Sequential(nn.Linear(4, 8), batch_norm(8), nn.Dropout(), nn.LeakyReLU(0.2)),
        nn.Linear(8, 8, bias=False),
        nn.Tanh(),
        batch_norm(8),
        nn.Identity(),
        nn.Linear(8, n_outputs),
        *ending,
    )
    result = compiled(module, X.reshape(-1, 2, 2), model_output=output)
    assert isinstance(result.form, Network), result.why
    rows = 3 * blobs(seed=1)[0].reshape(-1, 2, 2)
    verdict = result.oracle.judge(as_table(rows))
    for goal in goals(output, n_outputs):
        assert ((result.margin(rows, goal) > 0) == verdict.meets(goal)).all()


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [nn.Sequential, Opaque])
@pytest.mark.parametrize(("output", "n_outputs", "ending"), ENDINGS)
def test_autograd_agrees_with_finite_differences(output, n_outputs, ending, wrap):
    result = compiled(wrap(convolution(n_outputs), *ending).double(), IMAGES, model_output=output)
    assert isinstance(result.form, Differentiable), result.why
    rows, verdict = IMAGES.reshape(40, 36), result.oracle.judge(as_table(IMAGES))
    step = 1e-7 * np.random.default_rng(1).normal(size=rows.shape)
    for goal in goals(output, n_outputs):
        margins, gradients = result.form.margin_and_grad(rows, goal)
        assert ((margins > 0) == verdict.meets(goal)).all()
        change = result.form.margin_and_grad(rows + step, goal)[0] - margins
        np.testing.assert_allclose((gradients * step).sum(axis=1), change, atol=1e-12, rtol=1e-4)


def test_a_softmax_threshold_is_in_log_odds():
    result = compiled(convolution(3), IMAGES, threshold=0.6)
    margins, _ = result.form.margin_and_grad(IMAGES.reshape(40, 36), ClassGoal(2, 0.6))
    p = result.oracle.judge(as_table(IMAGES)).probabilities[:, 2]
    np.testing.assert_allclose(margins, logit(p) - logit(0.6), atol=1e-5)


def test_a_hook_or_another_activation_is_honoured():
    hooked = nn.Sequential(nn.Linear(4, 2))
    hooked[0].register_forward_hook(lambda module, inputs, output: output**3)
    for module in (hooked, nn.Sequential(nn.Linear(4, 2), nn.GELU())):
        result = compiled(module, X)
        assert isinstance(result.form, Differentiable) and "autograd" in result.why


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_module_is_left_as_it_was(context):
    module = convolution(3)
    module[1].eval()
    module[1].bias.requires_grad_(False)
    module[-1].bias.grad = torch.ones(3)
    modes, state = [part.training for part in module.modules()], copy.deepcopy(module.state_dict())
    with context():
        result = compiled(module, IMAGES)
        assert result.form.margin_and_grad(IMAGES.reshape(40, 36), ClassGoal(0))[1].any()
    assert [part.training for part in module.modules()] == modes
    assert all(torch.equal(tensor, state[name]) for name, tensor in module.state_dict().items())
    assert [p.grad.tolist() for p in module.parameters() if p.grad is not None] == [[1, 1, 1]]
    expected = module.eval()(torch.tensor(IMAGES).float()).softmax(1).detach()
    np.testing.assert_allclose(
        result.oracle.judge(as_table(IMAGES)).probabilities, expected, atol=1e-6
    )


def test_a_thread_that_finishes_first_does_not_end_anothers_eval_mode():
    module = nn.Sequential(nn.Linear(4, 2), nn.Dropout())
    oracle = prepared(module, X)
    expected, entered, released = (
        oracle.judge(as_table(X)).scores,
        threading.Event(),
        threading.Event(),
    )
    with ThreadPoolExecutor(1) as pool:
        later = []

        def overlap(*_):
            if later:
                entered.set()
                assert released.wait(20)
            else:
                later.append(None)
                later.append(pool.submit(oracle.judge, as_table(X)))
                assert entered.wait(20)

        module[0].register_forward_pre_hook(overlap)
        oracle.judge(as_table(X))
        released.set()
        assert (later[1].result().scores == expected).all()
    assert all(part.training for part in module.modules())


def test_batches_are_bounded():
    module, sizes = nn.Sequential(nn.Linear(784, 2)), []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    rows = np.random.default_rng(0).normal(size=(257, 784))
    result = compiled(module, rows)
    _, gradients = result.form.margin_and_grad(rows, ClassGoal(1))
    weights = module[0].weight.detach().numpy()
    np.testing.assert_allclose(gradients, np.tile(weights[1] - weights[0], (257, 1)), atol=1e-7)
    assert len(result.oracle.judge(as_table(rows)).predicted) == 257 and max(sizes) == 128


def test_probabilities_are_not_taken_for_logits():
    layers = nn.Linear(4, 1), nn.Sigmoid()
    assert prepared(nn.Sequential(*layers), X).reading.kind == "probabilities"
    assert prepared(Opaque(*layers), X).reading.kind == "probabilities"


def test_logits_that_happen_to_lie_from_0_to_1_are_no_probabilities():
    layer = nn.Linear(4, 1)
    nn.init.constant_(layer.weight, 0.2 / np.abs(X).sum(axis=1).max())
    nn.init.constant_(layer.bias, 0.5)
    with pytest.raises(ValueError, match="say what it returns with model_output"):
        scfe.Explainer(layer, density=None).fit(X).explain(X, 1)


def test_a_sigmoid_for_each_of_several_labels_is_refused():
    with pytest.raises(ValueError, match="a label of its own"):
        prepared(nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), X)


def test_a_module_may_return_labels_but_not_a_tuple():
    class Labels(nn.Module):
        def forward(self, x):
            return x.argmax(1)

    verdict = prepared(Labels(), X).judge(as_table(X))
    assert verdict.probabilities is None and (verdict.predicted == X.argmax(axis=1)).all()
    with pytest.raises(TypeError, match=r"^The model returns a tuple of 2"):
        prepared(nn.GRU(4, 2), X)


@pytest.mark.slow
def test_an_embedded_column_is_searched_among_its_codes():
    class Embeds(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding.from_pretrained(torch.arange(-3.0, 7)[:, None])

        def forward(self, x):
            return self.table(x[:, 0].long()) + 0.1 * x[:, 1:]

    rows = np.column_stack([np.resize([0, 1, 9], len(X)), X[:, 0]])
    explainer = scfe.Explainer(Embeds(), density=None).fit(rows)
    assert explainer.explain(rows[:2], 1).counterfactuals[:, 0].tolist() == [9, 9]
    with pytest.raises(ValueError, match=r"12\.0 in feature 0"):
        explainer.explain(np.array([[12.0, 0]]), 1)


class Detached(Opaque):
    def forward(self, x):
        return super().forward(x).detach()


def test_a_module_without_gradients_is_a_black_box():
    result = compiled(Detached(nn.Linear(4, 2)), X)
    assert result.form is None and "no gradient" in result.why
    result = compiled(Forward(lambda x, net: net(x) + x[:, :1].round() * torch.tensor([0, 9])), X)
    assert isinstance(result.form, Differentiable)
    rounds = Forward(lambda x, net: net(torch.cat([x[:, :1].round(), x[:, 1:]], 1)))
    assert "no gradient" in compiled(rounds, X).why


def test_rows_that_a_module_cannot_take_are_refused():
    with pytest.raises(ValueError, match=r"rows of shape \(4,\)"):
        prepared(nn.Linear(5, 2), X)
    with pytest.raises(ValueError, match="not fitted"):
        prepared(nn.LazyLinear(2), X)
    with pytest.raises(TypeError, match="only numbers"):
        prepared(nn.Linear(5, 2), applicants()[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("convert", [torch.jit.script, nn.Module.bfloat16, nn.Module.half])
def test_scripted_and_low_precision_modules_give_gradients(convert):
    result = compiled(convert(convolution(3)), torch.tensor(IMAGES).float())
    assert isinstance(result.form, Differentiable), result.why


def overwrites_a_view(x, net):
    shifted = x + 9
    first = shifted[:, :2]
    shifted.relu_()  # which alters no training row
    return net(torch.cat([first, x[:, 2:]], 1))


STACKS = {
    "functional": lambda x, net: net[2](nn.functional.leaky_relu(net[0](x.view(len(x), -1)), 0.3)),
    "scaled": lambda x, net: 2 - net((x - torch.arange(4)) / 3).squeeze(),
    "columns": lambda x, net: net(torch.cat([x[:, 2:], x[:, [1, 0]] + x[:, 2:]], dim=1)),
    "by hand": lambda x, net: (x @ net[0].weight.T + net[0].bias).tanh_() @ net[2].weight.T,
}
OTHERS = {
    "residual": lambda x, net: net(x) + x[:, :2],
    "product": lambda x, net: net(x * x),
    "branch": lambda x, net: net(x if x.max() < 1e9 else -x),
    "constants": lambda x, net: net(torch.cat([x[:, :3] + x[:, 1:], torch.ones(len(x), 1)], 1)),
    "view": overwrites_a_view,
}


@pytest.mark.parametrize("name", [*STACKS, *OTHERS])
def test_a_module_is_compiled_if_its_functions_make_a_stack(name):
    module = Forward((STACKS | OTHERS)[name])
    result, rows = compiled(module, X), 5 * blobs(seed=1)[0]
    assert isinstance(result.form, Network if name in STACKS else Differentiable), result.why
    logits = module(torch.tensor(rows).float()).detach().numpy()
    margins = result.form.margin(as_table(rows), ClassGoal(1))
    np.testing.assert_allclose(margins, logits[:, 1] - logits[:, 0], atol=1e-4)


class TwoInputs(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.job = nn.Embedding.from_pretrained(
            torch.tensor([[0.0, 1], [0, 0], [1, 0], [9, 0], [0, 2]])
        )
        self.activation = activation

    def forward(self, numbers, codes):
        return self.activation(0.1 * numbers + self.job(codes)[:, 0, :1]) - 3


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "how"), [(nn.ReLU(), "stack"), (nn.Softplus(), "autograd")])
def test_an_embedded_column_takes_the_gradient_search(activation, how):
    rows = np.column_stack([X[:, 0], np.arange(len(X)) % 5])
    with pytest.raises(ValueError, match="hands its columns on"):
        scfe.Explainer(TwoInputs(activation)).fit(rows)
    module = Forward(lambda x, net: net(x[:, :1], x[:, 1:].long()))
    module.net = TwoInputs(activation)
    explainer = scfe.Explainer(module, density=None).fit(rows)
    assert explainer.search_.startswith("gradient") and how in explainer.search_
    result = explainer.explain(rows[:3], 1)
    assert (result.counterfactuals[:, 1] == 3).all() and (result.distance == 1).all()


@pytest.mark.slow
def test_a_transformer_on_tokens_takes_the_gradient_search():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    module = nn.Sequential(nn.Embedding(5, 4), layer, nn.Flatten(), nn.Linear(12, 2)).eval()
    tokens = np.random.default_rng(0).integers(0, 5, (80, 3))
    explainer = scfe.Explainer(module, density=None, max_changes=1).fit(tokens)
    assert "autograd" in explainer.search_
    result = explainer.explain(tokens[:20])
    tries = np.repeat(tokens[:20, None], 15, axis=1)
    tries[:, np.arange(15), np.arange(15) // 5] = np.arange(15) % 5
    labels = module(torch.tensor(tries.reshape(-1, 3))).argmax(1).reshape(20, 15).numpy()
    possible = (labels == result.target[:, None]).any(axis=1)
    assert possible.sum() > 5 and result.valid.sum() >= possible.sum() - 1


def test_too_many_embedded_levels_are_not_measured(monkeypatch):
    monkeypatch.setattr("scfe._models.frameworks._MOST_EMBEDDED", 19)
    module = nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(8, 2))
    tokens = np.random.default_rng(0).integers(0, 5, (80, 4))
    assert "over 19 levels" in scfe.Explainer(module, density=None).fit(tokens).search_


@pytest.mark.slow
def test_autograd_finds_a_move_across_a_flat_stretch():
    rows = np.random.default_rng(0).normal(size=(2000, 6))
    rows[:, 0] = np.where(np.arange(2000) % 25, 0, np.abs(rows[:, 0]) * 5)

    def score(x, _):
        return 8 * (x[:, :1] - 0.5).clamp(min=0) + 0.5 * x[:, 1:].sum(1, keepdim=True) - 1

    explainer = scfe.Explainer(Forward(score), density=None, max_changes=2).fit(rows)
    refused = rows[(rows[:, 0] == 0) & (rows[:, 1:].sum(axis=1) < -1)][:40]
    alone = (0.5 + (1 - 0.5 * refused[:, 1:].sum(axis=1)) / 8) / rows[:, 0].std()
    assert "autograd" in explainer.search_
    assert (explainer.explain(refused, 1).distance < 1.01 * alone).all()
