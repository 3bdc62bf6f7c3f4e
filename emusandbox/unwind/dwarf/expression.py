"""DWARF expressions, as far as call frame information may use them (DWARF 5, 2.5 and 6.4.2)."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from emusandbox.state import Snapshot
from emusandbox.unwind.dwarf.reader import MalformedError, Reader
from emusandbox.unwind.rules import Registers, Value, evaluate

__all__ = ["Expression"]

_MOST_STEPS = 1000  # an expression can loop
_WIDEST = 64

_Binary = Callable[[int, int], int]
_UNSIGNED: dict[int, _Binary] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1D: operator.mod,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda number, count: number << min(count, _WIDEST),
    0x25: operator.rshift,
    0x27: operator.xor,
}
_SIGNED: dict[int, _Binary] = {
    0x1B: lambda left, right: abs(left) // abs(right) * (-1 if left * right < 0 else 1),
    0x26: lambda number, count: number >> (count if count >= 0 else _WIDEST),
    **dict(enumerate((operator.eq, operator.ge, operator.gt, operator.le, operator.lt, operator.ne), 0x29)),
}
_UNARY: dict[int, Callable[[int], int]] = {0x19: abs, 0x1F: operator.neg, 0x20: operator.invert}


@dataclass(frozen=True)
class Expression:
    code: bytes
    initial: Value | None = None  # what the stack starts with

    def compute(self, registers: Registers, snapshot: Snapshot) -> int | None:
        machine = _StackMachine(self.code, registers, snapshot)
        try:
            if self.initial:
                machine.push(evaluate(self.initial, registers, snapshot))
            return machine.run()
        except (MalformedError, LookupError, ZeroDivisionError):
            return None


class _StackMachine:
    def __init__(self, code: bytes, registers: Registers, snapshot: Snapshot) -> None:
        self._architecture = snapshot.core.architecture
        self._reader = Reader(code, self._architecture.pointer_size)
        self._registers = registers
        self._memory = snapshot.memory
        self._modulus = 1 << 8 * self._architecture.pointer_size
        self._stack: list[int] = []

    def push(self, number: int | None) -> None:
        if number is None:
            raise LookupError
        self._stack.append(number % self._modulus)

    def run(self) -> int | None:
        for _ in range(_MOST_STEPS):
            if self._reader.finished:
                return self._stack[-1]
            if (result := self._perform(self._reader.integer(1))) is not None:
                self.push(result)
        return None

    def _perform(self, opcode: int) -> int | None:
        """Carry out an operation, and return what it pushes."""
        reader, stack = self._reader, self._stack
        match opcode:
            case 0x03:  # addr
                return reader.integer(reader.pointer_size)
            case 0x06 | 0x94:  # deref, deref_size
                data = self._memory.peek(stack.pop(), reader.pointer_size if opcode == 0x06 else reader.integer(1))
                self.push(None if data is None else int.from_bytes(data, "little"))
            case _ if 0x08 <= opcode <= 0x0F:  # const1u to const8s
                return reader.integer(1 << (opcode - 0x08) // 2, signed=bool(opcode & 1))
            case 0x10 | 0x11:  # constu, consts
                return reader.leb128(signed=opcode == 0x11)
            case 0x12:  # dup
                return stack[-1]
            case 0x13:  # drop
                stack.pop()
            case 0x14:  # over
                return stack[-2]
            case 0x15:  # pick
                return stack[-1 - reader.integer(1)]
            case 0x16:  # swap
                return stack.pop(-2)
            case 0x17:  # rot
                stack[-3:] = stack[-1], stack[-3], stack[-2]
            case 0x23:  # plus_uconst
                return stack.pop() + reader.leb128()
            case 0x28 | 0x2F:  # bra, skip
                distance = reader.integer(2, signed=True)
                if opcode == 0x2F or stack.pop():
                    reader.position += distance
            case _ if 0x30 <= opcode <= 0x4F:  # lit0 to lit31
                return opcode - 0x30
            case _ if 0x50 <= opcode <= 0x6F or opcode == 0x90:  # reg0 to reg31, regx
                return self._register(reader.leb128() if opcode == 0x90 else opcode - 0x50)
            case _ if 0x70 <= opcode <= 0x8F or opcode == 0x92:  # breg0 to breg31, bregx
                return self._register(reader.leb128() if opcode == 0x92 else opcode - 0x70) + reader.leb128(True)
            case 0x96:  # nop
                pass
            case _ if opcode in _UNARY:
                return _UNARY[opcode](self._pop_signed())
            case _ if opcode in _UNSIGNED:
                return _UNSIGNED[opcode](stack.pop(-2), stack.pop())
            case _:
                right, left = self._pop_signed(), self._pop_signed()
                return _SIGNED[opcode](left, right)
        return None

    def _register(self, number: int) -> int:
        return self._registers[self._architecture.dwarf[number]]

    def _pop_signed(self) -> int:
        number = self._stack.pop()
        return number - self._modulus if 2 * number >= self._modulus else number
