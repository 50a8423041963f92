"""A compiled expression, and running it."""

from collections.abc import Mapping
from typing import Any

from webhookd.cel.code import FIRST_LOCAL
from webhookd.cel.compiler import Compiler, Declarations
from webhookd.cel.errors import CelError, CompileError
from webhookd.cel.meter import Meter
from webhookd.cel.parser import TOO_DEEP, parse
from webhookd.cel.syntax import Node


class Program:
    """It holds no state between runs, so any number of threads may run it at once."""

    def __init__(self, source: str, declarations: Declarations, tree: Node | None = None) -> None:
        """Raises CompileError. `tree` is for a rewritten expression, whose errors still quote `source`."""
        compiler = Compiler(declarations)
        try:
            self.tree = tree or parse(source)
            self._code = compiler.compile(self.tree)
        except RecursionError:
            raise CompileError(TOO_DEEP, 0) from None
        self.source = source
        self.inputs_used = frozenset(compiler.inputs_used)
        self._locals = [None] * (compiler.frame_size - FIRST_LOCAL)
        self._base_work = compiler.nodes // 2

    def evaluate(self, inputs: Mapping[str, Any], meter: Meter) -> Any:
        """Raises CelError, TooMuchWork and Interrupted. `inputs` may work out a value when it is first asked for."""
        left = meter.begin_expression()  # an input may run another expression
        try:
            meter.spend(self._base_work)
            return self._code([meter, inputs, *self._locals])
        except RecursionError:
            raise CelError("a value or a chain of variables is nested too deeply") from None
        finally:
            meter.end_expression(left)
