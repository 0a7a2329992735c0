"""A formula's text as formulaic's syntax tree, before any frame is seen."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.types import ASTNode, Token

_QUOTED = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_MASKED_NAME = re.compile(r" ?_quoted_(\d+)_ ?")
_MASKED_TEXT = re.compile(r'"(\d+)"')
_CALL = re.compile(r"(\w+)\((.*)\)", re.DOTALL)


@dataclass(frozen=True)
class Syntax:
    """The parts of ``response ~ predictors | instruments``.

    Whatever stood in backticks or quotes is masked in the tree and held in `quoted`, so no
    character in a name can be read as an operator or a bracket.
    """

    response: Any
    predictors: Any
    instruments: Any
    quoted: tuple[str, ...]

    @property
    def is_survival(self) -> bool:
        return called(self.response)[0] == "Surv"

    def has_term(self, function: str) -> bool:
        """Say whether a call of `function` is among the terms before the bar."""
        return any(called(part)[0] == function for _, part in summands(self.predictors))

    def unmask(self, name: str) -> str | None:
        """Return the name in backticks for which `name` stands, if it stands for one."""
        match = _MASKED_NAME.fullmatch(name)
        return self.quoted[int(match[1])][1:-1] if match else None

    def restore(self, text: str) -> str:
        """Return masked text as it was written."""
        return _restore(text, self.quoted)

    def subtree(self, text: str) -> Any:
        """Parse the masked formula inside a call such as keep()."""
        return _tree(text, self.quoted)

    def python(self, token: Token) -> ast.expr:
        """Parse a token that holds Python."""
        code = _MASKED_TEXT.sub(lambda match: self.quoted[int(match[1])], token.token)
        try:
            return ast.parse(code.strip(), mode="eval").body
        except SyntaxError as error:
            raise ValueError(
                f"The term {self.restore(token.token)} is not valid Python ({error.msg}). Put a "
                "column name in backticks if it has spaces or symbols, or is a keyword."
            ) from None


def called(node: Any) -> tuple[str, str]:
    """Return the function and the argument text of a leaf that is a call, or empty strings."""
    is_python = isinstance(node, Token) and node.kind is Token.Kind.PYTHON
    match = _CALL.fullmatch(node.token) if is_python else None
    return (match[1], match[2]) if match else ("", "")


def symbol(node: Any) -> str:
    """Return the operator at the top of a tree, or an empty string for a leaf."""
    return node.operator.symbol if isinstance(node, ASTNode) else ""


def summands(node: Any) -> list[tuple[str, Any]]:
    """Flatten a chain of + and - into signed parts. A long chain is too deep for recursion."""
    parts = []
    while symbol(node) in ("+", "-"):
        parts.append((symbol(node), node.args[-1]))
        if len(node.args) == 1:
            return parts[::-1]
        node = node.args[0]
    return [("+", node), *parts[::-1]]


def read_syntax(formula: object) -> Syntax:
    """Parse a formula."""
    if not isinstance(formula, str):
        raise ValueError(f"formula must be text such as 'y ~ x1 + x2'; got {type(formula)}.")
    return _read_syntax(formula)


@lru_cache(maxsize=32)
def _read_syntax(formula: str) -> Syntax:
    quoted: list[str] = []

    def mask(match: re.Match[str]) -> str:
        quoted.append(match[0])
        return f" _quoted_{len(quoted) - 1}_ " if match[0][0] == "`" else f'"{len(quoted) - 1}"'

    masked = _QUOTED.sub(mask, formula)
    response, right = None, _tree(masked, tuple(quoted))
    if symbol(right) == "~":
        response, right = right.args if len(right.args) == 2 else (None, right.args[0])
    predictors, instruments = right.args if symbol(right) == "|" else (right, None)
    return Syntax(response, predictors, instruments, tuple(quoted))


def _restore(text: str, quoted: tuple[str, ...]) -> str:
    either = f"{_MASKED_NAME.pattern}|{_MASKED_TEXT.pattern}"
    return re.sub(either, lambda match: quoted[int(match[1] or match[2])], text)


def _tree(masked: str, quoted: tuple[str, ...]) -> Any:
    try:
        tokens = list(tokenize(masked))
        _refuse_other_dialects(tokens)
        tree = tokens_to_ast(tokens, DefaultOperatorResolver())
    except FormulaicError as error:
        reason = _restore(re.sub(r"\x1b\[[\d;]*m", "", str(error)), quoted)
        raise ValueError(
            f"The formula cannot be read. {reason}\nPut a column name in backticks if it has "
            "spaces or symbols, and a chain of methods in I(...)."
        ) from None
    if tree is None:
        raise ValueError("The formula, or a keep() in it, is empty.")
    return tree


def _refuse_other_dialects(tokens: list[Token]) -> None:
    depth, seen = 0, ""
    for token in tokens:
        if token.kind is Token.Kind.CONTEXT:
            depth += 1 if token.token == "(" else -1
            seen += token.token.strip("()")
        elif token.kind is Token.Kind.OPERATOR:
            if depth and "|" in token.token:
                raise ValueError(
                    "Random effects such as (1 | id) are not fitted. For dependent rows write "
                    "'y ~ x + cluster(id)', with SPACLassoGLM(correlation='exchangeable') if "
                    "they share a level."
                )
            seen += "".join(char for char in token.token if char in "~|")
    if seen not in ("", "~", "|", "~|"):
        raise ValueError(
            "A formula has one ~, at most one bar and no square brackets; all the instruments come "
            "after the bar. For 'y ~ w | x ~ z' or 'y ~ w + [x ~ z]' write 'y ~ x + w | z + w', "
            "and for fixed effects add keep(C(group))."
        )
