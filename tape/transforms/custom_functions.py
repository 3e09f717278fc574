"""Functions with a gradient of the user's own."""

import functools
import inspect
import numbers
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape import nests, ops
from tape.context import differentiating, local, no_gradients
from tape.creation import used
from tape.dispatch import Op
from tape.errors import NoGradientError, TapeTypeError, TapeValueError
from tape.recording.custom import Spy, attach, spying
from tape.recording.operations import Operation, rule_name
from tape.tensors import Tensor
from tape.transforms.arguments import output_tensors
from tape.variables import Variable


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that returns ``(value, rule)``, to have ``rule`` used as its derivative.

    ``rule`` takes the gradient of each leaf of the value and returns one for each parameter, nested
    like the argument, with ``None`` for any that has none. It may stop before parameters that have
    defaults. If the body reads trainable variables, ``rule`` must also take ``variables=None``, and
    return ``(argument_gradients, variable_gradients)``.

    >>> import numpy as np, tape
    >>> @tape.custom_gradient
    ... def clip_gradient(x):
    ...     return x, lambda grad: np.clip(grad, -1, 1)
    >>> print(tape.grad(lambda x: 5 * clip_gradient(x))(2.0))
    1.0
    """
    signature = inspect.signature(f)
    name = getattr(f, "__name__", "custom_gradient")

    @functools.wraps(f)
    def custom(*args: Any, **kwargs: Any) -> Any:
        if not differentiating:
            return _value_and_rule(f(*args, **kwargs), name)[0]
        spy = _ArraySpy()
        arguments = _Arguments(signature, args, kwargs)
        context = local.context
        previous, context.opaque = context.opaque, context.recorders
        try:
            with spying(spy):
                value, rule = _value_and_rule(f(*arguments.bound.args, **arguments.bound.kwargs), name)
                outputs, nesting = output_tensors(value)
        finally:
            context.opaque = previous
        captured = spy.captured(outputs)
        if not outputs or not (arguments.tensors or captured):
            return value
        as_things_were = spy.as_things_were()
        backward = _backward(spy.on_its_arrays(rule, arguments), arguments, captured, as_things_were)
        with as_things_were():
            return nesting.unflatten(attach(name, backward, [*arguments.tensors, *captured], outputs))

    return custom


class _ArraySpy(Spy):
    """Also finds the caller's ndarrays that the body computed with, since the rule is likely to read them."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def record(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any], output: Any) -> None:
        super().record(op, inputs, attrs, output)
        for x in inputs:
            if type(x) is np.ndarray:
                owner = x.base if type(x.base) is np.ndarray and x.base.size <= 2 * x.size else x
                self.arrays[id(owner)] = owner

    def on_its_arrays(self, rule: Callable[..., Any], arguments: _Arguments) -> Callable[..., Any]:
        """``rule``, made to see those arrays as they are now, even if the caller goes on to overwrite them."""
        own = set(map(id, nests.flatten(arguments.values)[0])) if self.arrays else set()
        kept = [(x, x.copy()) for place, x in self.arrays.items() if x.flags.writeable and place not in own]

        @functools.wraps(rule)
        def rewound(*grads: Any, **variables: Any) -> Any:
            changed = [(x, then, x.copy()) for x, then in kept if not np.array_equal(x, then)]
            try:
                for x, then, _ in changed:
                    x[...] = then
                return rule(*grads, **variables)
            finally:
                for x, _, now in changed:
                    x[...] = now

        return rewound if kept else rule


def _value_and_rule(result: Any, name: str) -> tuple[Any, Callable[..., Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])):
        raise TapeTypeError(f"The custom_gradient function {name} must return a pair, (value, rule).")
    return result[0], result[1]


class _Arguments:
    """The arguments of one call, in the order of the parameters however they were passed."""

    def __init__(self, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.bound = signature.bind(*args, **kwargs)
        self.bound.apply_defaults()
        self.tensors: list[Tensor] = []
        self.values: list[Any] = []
        self.required = 0  # how many of the values a rule must cover
        for position, (name, parameter) in enumerate(signature.parameters.items()):
            if position == 0 and name in ("self", "cls"):
                continue
            value = self.bound.arguments[name] = self._isolated(self.bound.arguments[name])
            self.values += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
            if parameter.default is parameter.empty and parameter.kind < parameter.KEYWORD_ONLY:
                self.required = len(self.values)

    def _isolated(self, value: Any) -> Any:
        """The rule closes over the arguments, so the body gets ones that the caller cannot write to."""
        leaves, structure = nests.flatten(value)
        if not any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves):
            return value
        own = [np.copy(x) if type(x) is np.ndarray else used(x) for x in leaves]
        self.tensors += [ops.identity(x) for x in own if isinstance(x, Tensor)]
        return structure.unflatten(own)

    def gradients(self, returned: Any, needed: Sequence[bool]) -> list[Any] | None:
        """The gradient of each tensor, from what a rule returned; ``None`` if that does not fit."""
        listed = list(returned) if isinstance(returned, list | tuple) else [returned]
        for candidate in (listed, [returned]):
            if self.required <= len(candidate) <= len(self.values):
                try:
                    parts = [part for pair in zip(self.values, candidate) for part in _per_tensor(*pair)]
                except TapeValueError:
                    continue
                if not any(needed[len(parts) : len(self.tensors)]):
                    return parts + [None] * (len(self.tensors) - len(parts))
        # As in TensorFlow, a flat list with one gradient per array will do.
        arrays = [
            x for x in nests.flatten(self.values)[0] if isinstance(x, Tensor | np.ndarray | numbers.Number)
        ]
        if len(listed) == len(arrays):
            return [part for x, part in zip(arrays, listed) if isinstance(x, Tensor)]
        return None


def _per_tensor(value: Any, gradient: Any) -> list[Any]:
    leaves, structure = nests.flatten(value)
    if gradient is None or not any(isinstance(leaf, Tensor) for leaf in leaves):
        return [None for leaf in leaves if isinstance(leaf, Tensor)]
    if (
        isinstance(value, list | tuple)
        and isinstance(gradient, list | tuple)
        and not hasattr(value, "_fields")
    ):
        gradient = type(value)(gradient)
    parts = nests.flatten_like(structure, gradient, "A gradient")
    if any(isinstance(part, tuple) for part in parts):
        raise TapeValueError
    return [part for leaf, part in zip(leaves, parts) if isinstance(leaf, Tensor)]


def _backward(rule: Any, arguments: _Arguments, captured: list[Tensor], as_things_were: Any) -> Any:
    """The rule of the op whose inputs are the tensors among the arguments, then the captured ones."""
    count = len(arguments.tensors)
    variables = [x for x in captured if isinstance(x, Variable) and x.trainable]
    parameters = inspect.signature(rule).parameters.values() if variables else ()
    if not any(p.name == "variables" or p.kind is p.VAR_KEYWORD for p in parameters):
        variables = []

    @functools.wraps(rule)
    def backward(op: Operation, *grads: Tensor) -> list[Any]:
        needed = [position not in op.unneeded_gradients for position in range(len(op.inputs))]
        for x, wanted in zip(captured, needed[count:]):
            if wanted and not any(x is variable for variable in variables):
                raise _captured_error(x, rule_name(rule, op))
        with as_things_were():
            returned = rule(*grads, variables=variables) if variables else rule(*grads)
        by_variable: Any = []
        if variables:
            is_pair = isinstance(returned, list | tuple) and len(returned) == 2
            returned, by_variable = returned if is_pair else (None, None)
            if not isinstance(by_variable, list | tuple) or len(by_variable) != len(variables):
                raise TapeValueError(
                    f"{rule_name(rule, op)} must return (argument_gradients, variable_gradients), the second "
                    f"a list with one for each of the {len(variables)} variable(s) that it was given."
                )
        parts = arguments.gradients(returned, needed)
        if parts is None:
            given = len(returned) if isinstance(returned, list | tuple) else 1
            raise TapeValueError(
                f"{rule_name(rule, op)} returned {given} gradient(s) for {len(arguments.values)} argument(s). "
                "Return one for each, nested like the argument, with None for any that has none."
            )
        found = dict(zip(map(id, variables), by_variable))
        return parts + [found.get(id(x)) for x in captured]

    return backward


def _captured_error(x: Tensor, rule: str) -> Exception:
    if isinstance(x, Variable):
        what = f"the variable {x.name!r}" if x.name else "a variable"
        fix = "Give the rule a `variables=None` parameter and return (argument_gradients, variable_gradients)"
    else:
        what, fix = "a watched tensor", "Pass that tensor as an argument"
    return NoGradientError(
        f"{rule} gives no gradient for {what} of shape {x.shape}, which its function reads but does not take "
        f"as an argument. {fix}, or read it through tape.stop_gradient."
    )


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f`` going forward and the identity going backward, as in a straight-through estimator.

    ``f`` returns one array for each of its positional arguments, of the same shape.

    >>> import numpy as np, tape
    >>> print(tape.value_and_grad(lambda x: 3 * tape.grad_pass_through(np.rint)(x))(1.4))
    (np.float64(3.0), np.float64(3.0))
    """

    @functools.wraps(f, updated=())
    def passing(*args: Any, **kwargs: Any) -> Any:
        if not differentiating:
            return f(*args, **kwargs)
        leaves = nests.flatten(args)[0]
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        inputs = [used(leaves[place]) for place in places]
        with no_gradients():
            value = f(*args, **kwargs)
        outputs, nesting = output_tensors(value)
        if not places:
            return value
        if places[-1] >= len(outputs):
            raise TapeValueError(
                f"grad_pass_through needs an output for each tensor argument, but got {len(outputs)} for "
                f"{places[-1] + 1}. Pass the others by keyword, or write the rule with custom_gradient."
            )
        rule = lambda op, *grads: [grads[place] for place in places]
        return nesting.unflatten(attach("grad_pass_through", rule, inputs, outputs))

    return passing
