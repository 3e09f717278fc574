"""Time Tape beside its peers: `python -m benchmarks --help`. The method is in docs/benchmarks.md.

To add a suite, add one file to `benchmarks/suites/` that defines `suite`; the file's name is the suite's.
Import no engine at the top of it, because every engine's process loads the file.

    from benchmarks.suite import Suite, normal

    suite = Suite()                       # or Suite(engines=[...]) for other default engines

    @suite.gradient(lambda rng: (normal(rng, 25), normal(rng, 100, 25)))
    def probit(xp, w, x, *, special):     # timed: the value, and the gradient with respect to w
        return xp.sum(special.erf(x @ w))

    @suite.program(lambda rng: (normal(rng, 100),))
    def sine_jacobian(engine):            # timed: the function returned, called on the inputs
        return engine.compile(engine.jacobian(engine.xp.sin))

The decorator's argument makes the inputs: a tuple of ndarrays or nests of them, in the dtype that the row is
to run in. Each engine receives them in its own array type. Both decorators take `name=`, for rows made in a
loop, and `tolerance=`.

An objective gets the engine's NumPy-like namespace, then its parameters (an array or a flat list of arrays),
then its data. A keyword-only argument is filled with the `Engine` attribute of that name (`special`, `scan`).
Where PyTorch spells a function differently, add it to `benchmarks/torch_numpy.py`.

A program can be anything else. It may branch on `engine.library` to use that library's own layers and
optimizers, and may keep state, since results are compared after the same number of calls on every engine.
Return something that depends on all the work, so that it is checked and waited for.
"""
