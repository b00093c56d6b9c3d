import pytest

import gradaudit
from tests.helpers import normal

jax = pytest.importorskip("jax")
jnp = jax.numpy
W, X = normal(2, 2).astype("float32"), normal(2, 2, seed=1).astype("float32")


def sine(share):
    @jax.custom_vjp
    def fused_sine(x):
        return jnp.sin(x)

    fused_sine.defvjp(lambda x: (fused_sine(x), x), lambda x, dy: (share * dy * jnp.cos(x),))
    return fused_sine


def blamed(report):
    return [culprit.op for culprit in report.culprits]


def scanned(f):
    return jax.jit(lambda w, x: jax.lax.scan(lambda h, _: (f(h @ w), None), x, length=3)[0].sum())


@pytest.mark.slow
def test_a_sound_step_passes():
    report = gradaudit.locate(scanned(sine(1)), W, X)
    assert (report.verdict, [result.op for result in report.results]) == ("pass", ["lambda", "fused_sine"])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.vmap, jax.checkpoint])
def test_a_custom_vjp_is_named_once(wrap):
    step = scanned(wrap(sine(0.99)))
    jax.grad(step)(W, X)  # a trace that is remembered must not hide it
    assert blamed(gradaudit.locate(step, W, X)) == ["fused_sine"]


def test_a_custom_jvp_with_options():
    def power(n, x):
        return x**n

    power = jax.custom_jvp(power, nondiff_argnums=(0,))
    power.defjvp(lambda n, xs, ts: (power(n, xs[0]), 2 * xs[0] ** (n - 1) * ts[0]))
    (culprit,) = gradaudit.locate(lambda w: sum(power(n, w).sum() for n in (2, 3, 2)), W).culprits
    assert (culprit.op, culprit.diagnosis.patterns) == ("power", ["factor"])


@pytest.mark.slow
def test_labels_need_no_gradient_and_weights_do():
    loss = jax.custom_vjp(lambda y, target: ((y - target) ** 2).sum())
    loss.defvjp(lambda y, target: (loss(y, target), y - target), lambda gap, dy: (2 * gap * dy, None))
    assert gradaudit.locate(lambda w, target: loss(w * 2, target), W, X).verdict == "pass"
    assert gradaudit.locate(lambda w, y: loss(y, w * 2), W, X).verdict == "fail"


def stopped(x):
    return x / jax.lax.stop_gradient(jnp.linalg.norm(x))


def rooted(x):
    return jnp.sqrt(jnp.square(x * jnp.array([0.0, 1.0])))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [stopped, rooted])
def test_a_fault_in_plain_code_is_traced_to_its_line(fault):
    def step(w, x):
        return sine(1)(fault(jax.nn.softmax(x @ w))).sum()

    (culprit,) = gradaudit.locate(step, W, X).culprits
    assert (culprit.op, culprit.source.rpartition(":")[2]) == ("step", str(fault.__code__.co_firstlineno + 1))


@pytest.mark.slow
def test_a_known_fault_passes_the_step_around_it_unless_that_has_a_stop():
    known = {"fused_sine": "halved on purpose"}
    assert gradaudit.locate(lambda w: sine(0.5)(w).sum(), W, known=known).verdict == "pass"
    assert gradaudit.locate(lambda w: sine(0.5)(stopped(w)).sum(), W, known=known).verdict == "inconclusive"


@pytest.mark.slow
def test_a_known_stop_hides_no_stop_in_another_layer():
    nn = pytest.importorskip("flax.linen")

    class Gate(nn.Module):
        def __call__(self, x):
            return x * jax.lax.stop_gradient(x)

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Gate(name="meant")(x) + 0.1 * Gate(name="slip")(x)

    report = gradaudit.locate(lambda w: Net().apply({}, w).sum(), jnp.asarray(W), known={"meant": "a target"})
    assert blamed(report) == ["slip"]
