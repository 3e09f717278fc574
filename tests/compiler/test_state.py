"""A compiled function notices a change in what its Python read, and in nothing else."""

import collections
import dataclasses
import enum
import functools
import itertools
import random
import sys
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tape
from tape.compiler import FallbackWarning
from tape.scipy import stats
from tests.compiler.support import assert_same, hits, warm

X = np.arange(3.0)
K = 2


class Config:
    shared = 1

    def __init__(self):
        self.k = 2
        self.step = 0

    def scale(self, x):
        return self.k * x

    @property
    def double(self):
        return 2 * self.k

    def __call__(self, x):
        return self.k * x


class Child(Config):
    def scale(self, x):
        return super().scale(x) + 1


class Slotted:
    __slots__ = ("k",)

    def __init__(self):
        self.k = 2


@dataclasses.dataclass
class Fields:
    k: int = 2


class Dynamic:
    def __init__(self):
        self.table = {"k": 2}

    def __getattr__(self, name):
        return self.__dict__["table"][name]


class Mode(enum.Enum):
    A = 1
    B = 2


def helper(config, x):
    return config.k * x


def set_k(c):
    c.k = 5


def set_item(c):
    c["k"] = 5


def aliased(c, x):
    inner = c["inner"]
    return inner.k * x


def one_line(c, x):
    inner = c["inner"]; x = inner.k * x; inner = None  # noqa: E702  # fmt: skip
    return x


def matched(c, x):
    match c:
        case Config(k=k):
            return k * x


nested = lambda: {"inner": Config()}
set_inner = lambda c: set_k(c["inner"])

# What to make, how the function reads it, and how to change it.
READS = {
    "attribute": (Config, lambda c, x: c.k * x, set_k),
    "helper": (Config, lambda c, x: helper(c, x), set_k),
    "method": (Config, lambda c, x: c.scale(x), set_k),
    "super": (Child, lambda c, x: c.scale(x), set_k),
    "property": (Config, lambda c, x: c.double * x, set_k),
    "call": (Config, lambda c, x: c(x), set_k),
    "slots": (Slotted, lambda c, x: c.k * x, set_k),
    "dataclass": (Fields, lambda c, x: dataclasses.asdict(c)["k"] * x, set_k),
    "namespace": (lambda: types.SimpleNamespace(k=2), lambda c, x: c.k * x, set_k),
    "getattr": (Config, lambda c, x: getattr(c, "K".lower()) * x, set_k),
    "vars": (Config, lambda c, x: sum(vars(c).values()) * x, set_k),
    "new attribute": (Config, lambda c, x: getattr(c, "z", 1) * x, lambda c: setattr(c, "z", 3)),
    "__getattr__": (Dynamic, lambda c, x: c.k * x, lambda c: set_item(c.table)),
    "shadowed": (Config, lambda c, x: c.shared * x, lambda c: setattr(c, "shared", 3)),
    "patched method": (Config, lambda c, x: c.scale(x), lambda c: setattr(c, "scale", lambda x: -x)),
    "class": (lambda: type("C", (), {"k": 2}), lambda c, x: c.k * x, set_k),
    "class of": (lambda: type("C", (), {"k": 2})(), lambda c, x: type(c).k * x, lambda c: set_k(type(c))),
    "match": (Config, matched, set_k),
    "item": (lambda: {"k": 2}, lambda c, x: c["k"] * x, set_item),
    "get": (dict, lambda c, x: c.get("k", 2) * x, set_item),
    "in": (dict, lambda c, x: ("k" in c) * x, set_item),
    "computed key": (lambda: {"k": 2}, lambda c, x: c["K".lower()] * x, set_item),
    "keywords": (lambda: {"k": 2}, lambda c, x: (lambda k: k * x)(**c), set_item),
    "defaultdict": (lambda: collections.defaultdict(int, k=2), lambda c, x: c["k"] * x, set_item),
    "alias": (nested, aliased, set_inner),
    "alias on one line": (nested, one_line, set_inner),
    "returned": (nested, lambda c, x: (lambda: c["inner"])().k * x, set_inner),
    "in a temporary": (nested, lambda c, x: types.SimpleNamespace(**c).inner.k * x, set_inner),
    "either": (nested, lambda c, x: (c["inner"] or c).k * x, set_inner),
    "length": (lambda: [1, 2], lambda c, x: len(c) * x, lambda c: c.append(3)),
    "last": (lambda: [1, 2], lambda c, x: c[-1] * x, lambda c: c.append(3)),
    "layers": (lambda: [Config()], lambda c, x: sum(f(x) for f in c), lambda c: c.append(Config())),
    "a layer": (lambda: [Config()], lambda c, x: sum([f.k * x for f in c]), lambda c: set_k(c[0])),
    "set": (lambda: {1}, lambda c, x: max(c) * x, lambda c: c.add(4)),
    "deque": (lambda: collections.deque([1]), lambda c, x: sum(c) * x, lambda c: c.append(4)),
    "int to float": (lambda: [1], lambda c, x: c[0] * x.astype(int), lambda c: c.__setitem__(0, 1.0)),
    "enum": (lambda: [Mode.A], lambda c, x: x * (c[0] is Mode.A), lambda c: c.__setitem__(0, Mode.B)),
    "function": (lambda: [np.sin], lambda c, x: c[0](x), lambda c: c.__setitem__(0, np.cos)),
    "partial": (lambda: functools.partial(helper, Config()), lambda c, x: c(x), lambda c: set_k(c.args[0])),
    "bound": (lambda: Config().scale, lambda c, x: c(x), lambda c: set_k(c.__self__)),
    "weak reference": (
        lambda: (c := Config(), weakref.ref(c)),
        lambda c, x: c[1]().k * x,
        lambda c: set_k(c[0]),
    ),
    "grad": (Config, lambda c, x: tape.grad(lambda x: np.sum(c.k * x))(x), set_k),
    "array": (lambda: np.arange(3.0), lambda c, x: np.sum((c - c.mean()) @ x), lambda c: c.fill(1)),
    "large array": (lambda: np.ones((999, 3)), lambda c, x: c.sum(0) * x, lambda c: c.put(2000, 7)),
    "strided array": (lambda: np.ones((999, 6))[:, ::2], lambda c, x: c.sum(0) * x, lambda c: c.put(10, 7)),
    "read-only view": (lambda: np.broadcast_to(np.ones(1), 3), lambda c, x: c * x, lambda c: c.base.fill(2)),
    "frame": (lambda: pd.DataFrame({"k": [2.0]}), lambda c, x: c["k"].sum() * x, set_item),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("passed", [False, True])
def test_a_change_is_noticed(name, passed):
    make, read, change = READS[name]
    state = make()
    f, args = (read, (state, X)) if passed else (lambda x: read(state, x), (X,))
    compiled = tape.function(f)
    before = warm(compiled, *args)
    assert_same(before, f(*args))
    change(state)
    for _ in range(3):
        assert_same(compiled(*args), f(*args))
    assert repr(before) != repr(f(*args))


def test_globals_cells_and_defaults(monkeypatch):
    cell = 1

    def inner(x, table={"k": 1}):  # noqa: B006
        return x * K * cell * table["k"]

    compiled = tape.function(lambda x: (lambda: inner(x))())
    assert warm(compiled, 1.0) == 2
    monkeypatch.setattr(sys.modules[__name__], "K", 3)
    assert warm(compiled, 1.0) == 3
    cell = 2
    assert warm(compiled, 1.0) == 6
    inner.__defaults__[0]["k"] = 5
    assert warm(compiled, 1.0) == 30


def test_a_module_imported_inside(monkeypatch):
    module = types.ModuleType("settings")
    module.k = 2
    monkeypatch.setitem(sys.modules, "settings", module)

    @tape.function
    def f(x):
        from settings import k

        return k * x

    assert warm(f, 1.0) == 2
    module.k = 3
    assert f(1.0) == 3


def test_a_lazy_import(monkeypatch):
    module = types.ModuleType("settings")
    module.table = {"k": 2}
    monkeypatch.setitem(sys.modules, "settings", module)
    namespace = {"__name__": "program"}
    exec(
        "lazy import settings\nlazy import absent\nf = lambda x: x * settings.table['k'] if x else absent",
        namespace,
    )
    f = tape.function(namespace["f"])
    f(1.0)
    assert warm(f, 1.0) == 2
    module.table["k"] = 3
    assert f(1.0) == 3


@pytest.mark.parametrize("read", [lambda c: c["w"], lambda c: c.get("w"), lambda c: next(iter(c.values()))])
def test_an_array_in_a_frozendict(read):
    config = frozendict(w=np.ones(3))
    f = tape.function(lambda x: x * read(config))
    assert_same(warm(f, X), X)
    config["w"][:] = 2
    assert_same(f(X), 2 * X)


def test_a_frozendict_is_a_nest():
    f = tape.function(tape.grad(lambda p: np.sum(p["w"] ** 2) * p["k"]))
    assert_same(warm(f, frozendict(w=X, k=1.0)), frozendict(w=2 * X, k=np.float64(5)))
    assert_same(f(frozendict(w=-X, k=2.0)), frozendict(w=-4 * X, k=np.float64(5)))
    assert f.compile_count == 1


def test_the_last_item_is_read_alone():
    history = [1, 2]
    f = tape.function(lambda x: x * history[-1])
    warm(f, X)
    history.insert(0, 5)
    assert_same(f(X), 2 * X)
    assert hits(f) == 2
    history.append(3)
    assert_same(f(X), 3 * X)


def test_unrelated_state_costs_nothing():
    config, table, rng = Config(), {"k": 2, "step": 0}, np.random.default_rng(0)
    lookup = lambda table, key: table[key]

    @tape.function
    def f(x, noisy=False):
        if noisy:
            x = x + rng.normal()
        return helper(config, x) + config.scale(x) + lookup(table, "k") + table.get("k")

    warm(f, X)
    for step in range(30):
        config.step = table["step"] = step
        rng.normal()
        f(X)
    assert (f.compile_count, hits(f)) == (1, 31)


def test_a_rebound_variable_or_tensor_needs_no_recording():
    model = types.SimpleNamespace(w=tape.Variable(1.0), x=tape.tensor(X))
    f = tape.function(lambda: model.w.assign_add(np.sum(model.x)) * 1)
    assert warm(f).item() == 10
    old, model.w, model.x = model.w, tape.Variable(0.0), tape.tensor(2 * X)
    assert (f().item(), model.w.item(), old.item(), hits(f)) == (6, 6, 10, 2)


def test_freezing_a_variable_is_noticed():
    w = tape.Variable(1.0)

    @tape.function
    def f():
        with tape.GradientTape() as t:
            w * w
        return len(t.watched_variables())

    assert warm(f) == 1
    w.trainable = False
    assert f() == 0


def test_rules_are_state():
    f = tape.function(tape.grad(lambda x: np.rint(x) * 3))
    assert warm(f, 0.4) == 0
    with tape.override_gradient({"rint": lambda op, grad: [grad]}):
        assert warm(f, 0.4) == 3
    assert f(0.4) == 0


def test_switching_between_two_modes_keeps_both_compiled():
    config = Config()
    f = tape.function(config.scale)
    for config.k in [2, 5] * 20:
        assert_same(f(X), config.k * X)
    assert f.compile_count == 2
    assert hits(f) > 30


@pytest.mark.parametrize(
    "draw", [np.random.default_rng(0).normal, np.random.normal, random.random, random.Random(0).random]
)
def test_other_generators_draw_afresh_and_warn_once(draw):
    f = tape.function(lambda x: x + draw())
    with pytest.warns(FallbackWarning, match=r"test_state.py:\d+.*tape\.random") as caught:
        results = {f(0.0), f(0.0)}
    assert len(results | {f(0.0) for _ in range(20)}) == 22
    assert len(caught) == 1


def test_a_generator_that_only_decides_a_rare_branch():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    f = tape.function(lambda x: -x if rng.random() > 0.9 else x)
    with pytest.warns(FallbackWarning):
        assert [f(1.0) for _ in range(40)] == [-1.0 if twin.random() > 0.9 else 1.0 for _ in range(40)]


SEEDED = stats.bernoulli(1e-9)
SEEDED.random_state = 0


@pytest.mark.parametrize(
    "draw",
    [lambda: stats.bernoulli.rvs(1e-9), lambda: SEEDED.rvs(), lambda: len(pd.Series([0, 0]).sample())],
    ids=["distribution", "own generator", "pandas"],
)
def test_a_draw_inside_a_library_is_not_frozen_although_two_agree(draw):
    compiled = tape.function(lambda x: x + draw())
    with pytest.warns(FallbackWarning, match="test_state.py.*tape.random"):
        compiled(np.ones(2))
    compiled(np.ones(2))
    assert compiled.compile_count == 0


@pytest.mark.parametrize("library", [stats, scipy.stats])
def test_a_frozen_distribution_is_state_and_the_global_generator_is_not(library):
    centre, x = np.zeros(2), np.ones(2)
    frozen = library.norm(centre, 2)
    compiled = tape.function(lambda x: frozen.logpdf(1) + library.norm.cdf(1) * x)
    warm(compiled, x)
    np.random.rand()
    compiled(x)
    assert hits(compiled) == 2
    centre[:] = 3
    assert_same(compiled(x), scipy.stats.norm.logpdf(x, 3, 2) + scipy.stats.norm.cdf(x))


def test_a_distributions_table_and_support_are_state():
    table, x = scipy.stats.rv_discrete(values=([0, 1], [0.5, 0.5])), np.ones(2)
    frozen = scipy.stats.norm()
    compiled = tape.function(lambda x: x * table.pmf(1) + frozen.cdf(0))
    warm(compiled, x)
    table.pk[:] = 0.25, 0.75
    assert_same(compiled(x), x * 1.25)
    warm(compiled, x)
    frozen.dist.b = -1.0
    assert_same(compiled(x), x * 1.75)


def test_clocks_iterators_and_threads_are_not_compiled():
    counter, items = itertools.count(), (n for n in range(99))
    with ThreadPoolExecutor(1) as pool:
        for body in (
            lambda x: x * (time.time() > 0),
            lambda x: x * (next(counter) < 50),
            lambda x: x * (next(items) < 50),
            lambda x: pool.submit(lambda: x * 1).result(),
        ):
            f = tape.function(body)
            with pytest.warns(FallbackWarning):
                assert [f(tape.tensor(float(n))).item() for n in range(5)] == [0, 1, 2, 3, 4]
            assert f.compile_count == 0


def test_side_effects_happen_once_per_call_with_plain_values():
    log, config = [], Config()

    @tape.function
    def f(x, lr):
        config.step += 1
        log.append((lr, x.sum()))
        config.last = x
        return x * lr

    with pytest.warns(FallbackWarning, match="it changes"):
        for n in range(5):
            f(X, n + 0.5)
            assert config.last is X
    assert config.step == 5
    assert_same(log, [(n + 0.5, X.sum()) for n in range(5)])


def test_swapping_two_tensors_is_a_side_effect():
    pair = [tape.tensor(1.0), tape.tensor(2.0)]

    @tape.function
    def f():
        pair.reverse()
        return pair[0] * 1

    with pytest.warns(FallbackWarning):
        assert [f().item() for _ in range(6)] == [2, 1] * 3


def test_a_repeated_store_is_not_skipped_after_a_reset():
    config = Config()

    @tape.function
    def f(x):
        config.step = 1
        return x

    warm(f, X)
    config.step = 0
    f(X)
    assert config.step == 1


def test_state_made_on_first_use():
    def trainer():
        w, slots = tape.Variable([1.0, 2.0]), {}

        def step():
            with tape.GradientTape() as t:
                loss = np.sum(w**2)
            if w not in slots:
                slots[w] = tape.Variable(np.zeros(2), trainable=False)
            slots[w].assign(0.9 * slots[w] + t.gradient(loss, w))
            w.assign_sub(0.1 * slots[w])
            return loss

        return step

    plain, compiled = trainer(), tape.function(trainer())
    assert_same([compiled() for _ in range(6)], [plain() for _ in range(6)])
    assert (compiled.compile_count, hits(compiled)) == (1, 3)


def test_state_that_never_settles_falls_back_and_is_named():
    config = Config()
    f = tape.function(lambda x: config.k * x)
    with pytest.warns(FallbackWarning, match=r"config\.k changed") as caught:
        for config.k in range(100):
            assert f(2.0) == 2 * config.k
    assert len(caught) == 1
    for _ in range(1000):
        f(2.0)
    assert f.compile_count == 1


def test_names_stay_out_of_generated_code():
    name = "a); raise SystemExit #\n"
    state = types.SimpleNamespace(**{name: 2})
    f = tape.function(lambda **named: {name: named[name] * getattr(state, name)})
    assert warm(f, **{name: 3.0}) == {name: 6.0}


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_view_of_a_variable_that_changes_between_calls(is_argument):
    w = tape.Variable(np.ones(4))
    head = w[:3]
    f = tape.function(lambda x, given: x * (given if is_argument else head))
    for n in range(2, 8):
        w.assign_add(1.0)
        assert_same(f(X, head if is_argument else None), tape.tensor(n * X))
    assert (f.compile_count, hits(f)) == (1, 4)
