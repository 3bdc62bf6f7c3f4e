"""Source text as a flat list of statements: no comments, and macros and repeats expanded."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from emusandbox.errors import InputError
from emusandbox.loaders.assembly.expressions import SYMBOL, Refused, evaluate

__all__ = ["Statement", "refusal", "split_operands", "statements_of"]

_STRING = r""""(?:[^"\\\n]|\\.)*"|'[^\\\n]'"""
_LABEL = re.compile(rf"\s*({SYMBOL}|\d+):(?!\w+:\S)", re.ASCII)
_ASSIGNMENT = re.compile(rf"({SYMBOL})\s*=(?!=)(.*)")
_MOST_STATEMENTS, _DEEPEST = 200_000, 20
_BLOCKS = {".rept": ".endr", ".macro": ".endm"}


class Statement(NamedTuple):
    line: int
    name: str  # a mnemonic or a directive, in lower case; or ":" for a label
    operands: str

    def __str__(self) -> str:
        return f"{self.operands}:" if self.name == ":" else f"{self.name} {self.operands}".strip()


def refusal(source_name: str, statement: Statement, reason: object) -> InputError:
    return InputError(f"{source_name}, line {statement.line}: cannot assemble `{str(statement)[:80]}`: {reason}")


def split_operands(text: str) -> list[str]:
    """The parts between the commas that no bracket or string encloses."""
    parts, depth = [""], 0
    for piece in re.findall(rf"{_STRING}|.", text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts] if text.strip() else []


def statements_of(source: str, comment: str, name: str) -> list[Statement]:
    """`comment` is the architecture's own mark for one."""
    return list(_expanded(list(_plain(source, comment)), {}, name, 0, [_MOST_STATEMENTS]))


def _plain(source: str, comment: str) -> Iterator[Statement]:
    def blank(match: re.Match[str]) -> str:
        return match[1] or " " + "\n" * match[0].count("\n")

    source = re.sub(r"(?m)^(?:[ \t]*>)+", "", source)  # e-mail quoting
    source = re.sub(rf"(?m)({_STRING})|/\*[\s\S]*?(?:\*/|\Z)|(?://|{comment}|^[ \t]*#|^[ \t]*```).*", blank, source)
    for number, line in enumerate(source.split("\n"), start=1):
        for text in re.findall(rf"(?:{_STRING}|[^;])+", line):
            while label := _LABEL.match(text):
                yield Statement(number, ":", label[1])
                text = text[label.end() :]
            if assignment := _ASSIGNMENT.fullmatch(text.strip()):
                yield Statement(number, ".equ", f"{assignment[1]},{assignment[2]}")
            elif words := text.split(None, 1):
                yield Statement(number, words[0].lower(), "".join(words[1:]).strip())


def _expanded(
    statements: list[Statement],
    macros: dict[str, tuple[list[str], list[Statement]]],
    name: str,
    depth: int,
    room: list[int],
) -> Iterator[Statement]:
    remaining = iter(statements)
    for statement in remaining:
        try:
            room[0] -= 1
            if depth > _DEEPEST or room[0] < 0:
                raise Refused(f"the source has over {_MOST_STATEMENTS:,} statements, or a macro calls itself")
            if statement.name == ".macro":
                macro, *parameters = re.split(r"[\s,]+", statement.operands)
                macros[macro.lower()] = parameters, _body(statement, remaining)
            elif statement.name == ".rept":
                count = evaluate(statement.operands, _no_symbols)
                yield from _expanded(
                    _body(statement, remaining) * min(count, room[0] + 1), macros, name, depth + 1, room
                )
            elif statement.name in macros:
                yield from _expanded(_invoked(statement, *macros[statement.name]), macros, name, depth + 1, room)
            else:
                yield statement
        except Refused as reason:
            raise refusal(name, statement, reason) from None


def _no_symbols(symbol: str) -> int:
    raise Refused("its count must be a number")


def _body(opening: Statement, remaining: Iterator[Statement]) -> list[Statement]:
    body, depth = list[Statement](), 1
    for statement in remaining:
        depth += (statement.name == opening.name) - (statement.name == _BLOCKS[opening.name])
        if not depth:
            return body
        body.append(statement)
    raise Refused(f"it has no {_BLOCKS[opening.name]}")


def _invoked(call: Statement, parameters: list[str], body: list[Statement]) -> list[Statement]:
    values = dict(parameter.partition("=")[::2] for parameter in parameters)
    values |= dict(zip(values, split_operands(call.operands), strict=False))

    def substituted(text: str) -> str:
        return re.sub(r"\\(\w+|\(\))", lambda use: "" if use[1] == "()" else values.get(use[1], use[0]), text)

    return [Statement(call.line, substituted(each.name), substituted(each.operands)) for each in body]
