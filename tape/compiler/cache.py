"""When to record, when to compile, and when to leave the Python alone."""

import inspect
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tape.compiler.arguments import Arguments
from tape.compiler.explain import Journal
from tape.compiler.postponing import Postponer
from tape.compiler.program import Compiled, Program
from tape.compiler.recording import Obstacle, Recording
from tape.compiler.source import Source
from tape.context import local
from tape.errors import Line

MAX_ENTRIES = 64
"""How many compiled variants a function keeps, and how many signatures it remembers."""
MAX_VARIANTS = 8
"""How many of those may have the same signature."""
MAX_LEAVES = 10_000
PATIENCE = 16
"""How many recordings of one signature may go unrepaid before the plain Python runs instead."""
OVERALL_PATIENCE = 3 * MAX_ENTRIES
HITS_PER_RECORDING = 4
"""How many compiled calls repay one recording."""
FIRST_REST = 1000
"""How many calls run the plain Python before compiling is tried again. Each rest is 8 times the last."""


class FallbackWarning(UserWarning):
    """A function given to ``tape.function`` runs as plain Python."""


@dataclass(eq=False)
class Account:
    """Weighs the recordings made against the compiled calls that they led to."""

    debt: float = 0
    rest: int = FIRST_REST


@dataclass(eq=False)
class Site(Account):
    """The calls that have one signature."""

    objects: Sequence[weakref.ref[Any]] = ()
    candidates: list[Program] = field(default_factory=list)


@dataclass(eq=False)
class Entry:
    """Generated code that serves a call or returns ``MISS``. Without a program, it runs the Python."""

    call: Any
    site: Site | None
    program: Program | None = None
    compiled: Compiled | None = None

    def collect_hits(self) -> int:
        hits, self.call.__globals__["hits"] = self.call.__globals__.get("hits", 0), 0
        return int(hits)


class Cache:
    """The compiled variants of one function. Any thread may read ``entries``; one at a time may ``record``."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self.f = f
        self.is_method = False
        self.entries: tuple[Entry, ...] = ()
        self.compile_count = 0
        self.sites: OrderedDict[Hashable, Site] = OrderedDict()
        self.overall = Account()
        self.journal = Journal()
        self.warned = False
        self._early: Compiled | None = None  # for a program that has been recorded only once
        inner = inspect.unwrap(f)
        code = getattr(inner, "__code__", None)
        self.name = getattr(f, "__qualname__", type(f).__name__)
        self.line = Line(code.co_filename, code.co_firstlineno) if code else Line("<unknown>", 0)
        self.parameters = code.co_varnames[inspect.ismethod(inner) : code.co_argcount] if code else ()

    def explain(self) -> str:
        compiled = [
            (e.program, e.compiled.executable) for e in reversed(self.entries) if e.program and e.compiled
        ]
        return self.journal.report(self.name, self.compile_count, compiled)

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Serve a call that no entry could, by running the Python once."""
        local.context.refresh_views()  # or one whose base was written would pass for a result of this call
        arguments = Arguments(args, kwargs, self.parameters, self.is_method)
        if hopeless := self._hopeless(arguments):
            self._rest(None, Source(), hopeless)
            return self.f(*args, **kwargs)
        postponer = Postponer()
        try:
            return self._record(arguments, postponer)
        finally:
            postponer.finish()

    def _record(self, arguments: Arguments, postponer: Postponer) -> Any:
        site = self._site(arguments)
        self._settle(site)
        before = [c.probe(arguments.args, arguments.kwargs, local.context) for c in site.candidates]
        recording = Recording(arguments, postponer)
        result = recording.run(self.f)
        try:
            program = Program(recording, result)
        except Exception as error:
            self._rest(site, arguments.matching(), recording.obstacle or Obstacle.unexpected(error))
        else:
            self._decide(site, recording, program, before)
            if postponer.is_waiting and not recording.obstacle:
                with suppress(Exception):  # the ops then run one by one
                    self._catch_up(recording, program, is_first=not before)
        self.journal.latest = arguments.description
        return recording.plain(result)

    def _catch_up(self, recording: Recording, program: Program, is_first: bool) -> None:
        """Run a recording's postponed ops as compiled code. A first one will most likely be compiled anyway."""
        compiled = self._known(program)
        if compiled is None and is_first and recording.postponer.is_worth_compiling(program.graph):
            compiled = self._early = program.compile()
        if compiled is not None:
            recording.catch_up(program.graph, program.backend, compiled.executable)

    def _known(self, program: Program) -> Compiled | None:
        known = filter(None, (self._early, *(entry.compiled for entry in self.entries)))
        return next((compiled for compiled in known if compiled.key == program.key), None)

    def _hopeless(self, arguments: Arguments) -> Obstacle | None:
        kinds = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(is_kind(self.f) for is_kind in kinds):
            return Obstacle("its body runs after the call has returned", "Compile the work inside it.")
        if len(arguments.description) > MAX_LEAVES:
            return Obstacle(f"its arguments hold more than {MAX_LEAVES:,} items", "Pass data as arrays.")
        return None

    def _decide(self, site: Site, recording: Recording, program: Program, before: Sequence[Any]) -> None:
        """Compile if an earlier recording agrees, and its state held both before this call and after it."""
        arguments, obstacle, intact = recording.arguments, recording.obstacle, []
        for candidate, tensors in zip(site.candidates, before):
            if not isinstance(tensors, str):
                after = candidate.probe(arguments.args, arguments.kwargs, local.context)
                if changed := candidate.change(tensors, after):
                    obstacle = obstacle or candidate.blame(changed, by_itself=True)
                else:
                    intact.append(candidate)
        if obstacle is None and not recording.state.stored and any(map(program.agrees_with, intact)):
            self._install(site, program)
            return
        reason = obstacle or self._reason(site, program, before[:1])
        if reason is not None:
            self.journal.note_miss(reason)
        if recording.obstacle is None:
            site.candidates = [program, *site.candidates[: MAX_VARIANTS - 1]]
        is_serving = any(entry.site is site for entry in self.entries)
        if reason and (site.debt > PATIENCE or (obstacle and obstacle.is_lasting and not is_serving)):
            self._rest(site, program.matching, reason)
        elif self.overall.debt > OVERALL_PATIENCE:
            cause = f"its arguments keep changing ({self.journal.difference(arguments.description)})"
            self._rest(None, Source(), Obstacle(cause, "Pad to a few shapes, and pass arrays in nests."))

    def _site(self, arguments: Arguments) -> Site:
        key = arguments.signature
        site = self.sites.pop(key, None)
        if site is None or any(ref() is None for ref in site.objects):
            site = Site(objects=arguments.matching().watched)
        self.sites[key] = site
        if len(self.sites) > MAX_ENTRIES:
            self.sites.popitem(last=False)
        return site

    def _settle(self, site: Site) -> None:
        """Charge for the coming recording, and drop the entries that can serve no more."""
        for entry in self.entries:
            repaid = entry.collect_hits() / HITS_PER_RECORDING
            for account in (entry.site or self.overall, self.overall):
                account.debt = max(0, account.debt - repaid)
        site.debt += 1
        self.overall.debt += 1
        self.entries = tuple(
            entry
            for entry in self.entries
            if (entry.program.is_alive if entry.program else entry.site not in (site, None))
        )

    def _install(self, site: Site, program: Program) -> None:
        others = []
        for candidate in site.candidates:
            if candidate.agrees_with(program):
                candidate.forget_nodes()
            else:
                others.append(candidate)
        try:
            compiled = self._known(program) or program.compile()
        except Exception as error:
            self._rest(site, program.matching, Obstacle.unexpected(error))
            return
        program.forget_nodes()
        self._early = None
        if not any(entry.compiled is compiled for entry in self.entries):
            self.compile_count += 1
            self.journal.note_compile(program.description, compiled.op_count)
        entry = Entry(program.link(compiled.executable), site, program, compiled)
        site.candidates = [program, *others[: MAX_VARIANTS - 1]]
        siblings = [other for other in self.entries if other.site is site]
        kept = (other for other in self.entries if other not in siblings[MAX_VARIANTS - 1 :])
        self.entries = (entry, *kept)[:MAX_ENTRIES]
        if site.debt > PATIENCE + 2:
            self._rest(site, program.matching, self.journal.last_miss or program.blame_guards())

    def _reason(self, site: Site, program: Program, probed: Sequence[Any]) -> Obstacle | None:
        """Why this recording does not follow from the one before."""
        if not probed:
            return None
        previous = site.candidates[0]
        if isinstance(probed[0], str):
            return previous.blame(probed[0], by_itself=False)
        return program.blame_difference(previous)

    def _rest(self, site: Site | None, source: Source, obstacle: Obstacle) -> None:
        """Run the plain Python for a while: for one signature, or without ``site``, for all."""
        account = site or self.overall
        source = source.copy()
        source.add("global rest")
        source.namespace.update(rest=account.rest, f=self.f)
        call = source.build(["rest -= 1", "return f(*args, **kwargs) if rest >= 0 else MISS"])
        account.debt, account.rest = 0, 8 * account.rest
        self._early = None
        if site is not None:
            site.candidates = []
        others = (entry for entry in self.entries if site is not None and entry.site is not site)
        self.entries = (Entry(call, site), *others)[:MAX_ENTRIES]
        line = obstacle.line or self.line
        message = f"{self.name} runs as plain Python, because {obstacle.cause}, at {line}. {obstacle.remedy}"
        self.journal.note(message)
        if not self.warned:
            self.warned = True
            warnings.warn_explicit(message, FallbackWarning, line.filename, line.lineno)
