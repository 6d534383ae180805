"""Executes sm_90 instructions for one warp. A register holds one number for all lanes, or a tuple of 32."""

import operator
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import repeat

from sass_rules import assignments, signed, to_bits, to_float

from cudainfo import model
from cudainfo.analysis.launch_constants import USUAL_STACK_POINTER, Windows
from cudainfo.model import ALL_LANES, lowest_lane
from cudainfo.sass import statements
from cudainfo.sass.opcodes import Space
from cudainfo.sass.statements import Computed, Constant, NoRule, is_predicate, memory_operand, parse
from cudainfo.sass.values import SELECT, WORD

WINDOWS, _WINDOW_SIZE = Windows(0x7FE000000000, 0x7FDF59000000), 1 << 24
_STACK_SIZE = 8192
_STACK_END = USUAL_STACK_POINTER - _STACK_SIZE
_NO_EFFECT = ("NOP", "MEMBAR", "FENCE", "ERRBAR", "CGAERRBAR", "CCTL", "DEPBAR")
_COMBINATIONS = {
    **{"ADD": operator.add, "SUM": operator.add, "MIN": min, "MAX": max},
    **{"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor},
    "EXCH": lambda old, new: new,
    "POPC": lambda old: old + 1,
    "INC": lambda old, limit: 0 if old >= limit else old + 1,
    "DEC": lambda old, limit: old - 1 if 0 < old <= limit else limit,
    **dict.fromkeys(("CAS", "CAST"), lambda old, expected, new: new if old == expected else old),
}
source, following = map(cache, (statements.source, statements.following))
lanes_of = lru_cache(1 << 12)(model.lanes_of)


def each(value):
    return value if type(value) is tuple else (value,) * 32


@lru_cache(1 << 15)
def _apply(compute, *values):
    """Cached, since warps, blocks and runs mostly repeat each other's arithmetic."""
    if tuple not in map(type, values):
        return compute(*values)
    lanes = tuple(map(compute, *(value if type(value) is tuple else repeat(value) for value in values)))
    return lanes[0] if lanes.count(lanes[0]) == 32 else lanes


@lru_cache(1 << 12)
def _mask_of(predicate):
    return sum(bit << lane for lane, bit in enumerate(each(predicate)))


@lru_cache(1 << 12)
def _bits_of(mask):
    return tuple(mask >> lane & 1 for lane in range(32))


@cache
def _decode(text):
    """The guard, the method that executes the instruction, and its argument."""
    statement = parse(text)
    if (found := assignments(statement)) is not None or statement.name in _NO_EFFECT:
        return statement.guard, SassWarp.assign, found or []
    if not hasattr(SassWarp, method := f"_{statement.name.lower()}"):
        raise NoRule(statement.name)
    return statement.guard, getattr(SassWarp, method), statement


@dataclass(eq=False)
class Group:
    """Lanes that run together."""

    pc: int
    mask: int
    waits_at: statements.Statement | None = None


class SassWarp:
    """As in the replay, each lane has uniform and convergence registers of its own. All registers start as zero."""

    device = 0

    def __init__(self, gpu, block, index, slot, mask):
        self.gpu, self.block, self.index, self.sm, self.slot, self.valid = gpu, block, index, block.sm, slot, mask
        self.groups = [Group(gpu.kernel.address, mask)]
        """The active one is first."""
        self.registers, self.stacks = {}, [()] * 32
        self.is_waiting = self.seems_waiting = self.has_exited = False
        self.is_broken = True
        self.turns_asleep = 0
        """Only a free run heeds it."""
        self._local = defaultdict(lambda: bytearray(_STACK_SIZE))
        self._yields, self._after_collective = set(), []

    @property
    def pc(self):
        return self.groups[0].pc

    def record(self):
        pc, active = self.pc, self.groups[0].mask
        lead = lowest_lane(active)
        place = (self.device, self.sm, self.slot, self.gpu.grid.id, self.block.index, None)
        thread = tuple(self.read(f"SR_TID.{axis}")[lead] for axis in "XYZ")
        return model.Warp(*place, self.valid, active, lead, thread, pc, self.is_broken, None, {})

    def execute(self):
        group = self.groups[0]
        text = self.gpu.text[pc := group.pc]
        try:
            guard, method, argument = _decode(text)
            mask = group.mask if guard == 1 else group.mask & _mask_of(self._value(guard))
            group.pc += 16
            if mask:
                method(self, argument, mask)
        except (NoRule, KeyError, ValueError, AssertionError) as error:
            why = error if isinstance(error, AssertionError) else f"the model has no rule for {error}"
            raise AssertionError(
                f"`{text}` at {pc:#x}, warp {self.index} of block {self.block.index}: {why}"
            ) from error

    def _value(self, expression):
        kind = type(expression)
        if kind is str:
            if expression not in self.registers and expression[0] == "S":
                self.registers[expression] = self._special(expression)
            return self.registers.get(expression, 0)
        if kind is int:
            return expression
        if kind is Computed:
            return _apply(expression.rule.compute, *map(self._value, expression.inputs))
        if kind is not Constant:
            return self.gpu.symbol(expression.name) + expression.addend >> expression.shift & WORD
        bank, offset, register = expression
        if type(index := self._value(register or 0)) is int:
            return self.gpu.constant(bank, offset + index & WORD)
        active = _bits_of(self.groups[0].mask)
        return tuple(
            is_on and self.gpu.constant(bank, offset + at & WORD) for at, is_on in zip(index, active, strict=True)
        )

    def _special(self, name):
        own = {"SR_LMEMHIOFF": _STACK_END, "SR_VIRTUALSMID": self.sm}
        if (lanes := own.get(name, self.gpu.launch.special(name, self.block.index, self.index).lanes)) is None:
            raise NoRule(name)
        return tuple(lanes) if type(lanes) is list else lanes

    def read(self, operand, size=4):
        """The operand in each lane."""
        value = self._value(source(operand))
        for word in range(1, size // 4):
            value = _apply(_joined, value, self._value(source(operand, word)), word)
        return each(value)

    def write(self, register, value, mask):
        if register[-1] not in "ZT":
            if mask != self.valid and value != (old := self.registers.get(register, 0)):
                value = _apply(SELECT.compute, _bits_of(mask), value, old)
            self.registers[register] = value

    def _write_lanes(self, register, numbers, mask, size=4):
        """`numbers` is by lane."""
        for word in range(max(1, size // 4)):
            lanes = tuple(numbers.get(lane, 0) >> 32 * word & WORD for lane in range(32))
            self.write(following(register, word) if word else register, lanes, mask)

    def assign(self, found, mask):
        for register, value in [(register, self._value(expression)) for register, expression in found]:
            self.write(register, value, mask)

    # Memory

    def _accesses(self, statement, mask):
        """For each lane: its space, the bytes that it addresses, and its range in them."""
        if (operand := memory_operand(statement)) is None:
            raise NoRule("its address")
        addresses, size = each(self._value(operand.address)), operand.size
        for lane in lanes_of(mask):
            space, address = (
                _resolved(addresses[lane]) if operand.space is Space.GENERIC else (operand.space, addresses[lane])
            )
            if space is Space.GLOBAL:
                data, at = self.gpu.locate(address)
            else:
                data, at = (
                    (self.block.shared, address) if space is Space.SHARED else (self._local[lane], address - _STACK_END)
                )
            if address % size or not 0 <= at <= len(data) - size:
                raise AssertionError(f"bad {space.name.lower()} address {address:#x}")
            yield lane, space, data, slice(at, at + size)

    def _ld(self, statement, mask):
        if is_predicate(statement.operands[0]) or not statement.operands[-1].endswith("]"):
            raise NoRule("its predicate")
        is_signed, accesses = (
            "S8" in statement.modifiers or "S16" in statement.modifiers,
            self._accesses(statement, mask),
        )
        loaded = {lane: int.from_bytes(data[part], "little", signed=is_signed) for lane, _, data, part in accesses}
        self._write_lanes(statement.operands[0], loaded, mask, statements.size_of(statement))

    def _st(self, statement, mask):
        values = self.read(statement.operands[-1], size := statements.size_of(statement))
        for lane, _, data, part in self._accesses(statement, mask):
            data[part] = values[lane].to_bytes(max(size, 4), "little")[:size]

    def _atom(self, statement, mask):
        has, size = statement.modifiers, statements.size_of(statement)
        at = next(at for at, operand in enumerate(statement.operands) if operand.endswith("]"))
        is_done, result = ("PT", "RZ")[: 2 - at] + statement.operands[:at]
        combine, columns, olds = _combination(has), [self.read(each, size) for each in statement.operands[at + 1 :]], {}
        for lane, space, data, part in self._accesses(statement, mask):
            # Where generic code asks whether it was done, it has a loop of its own for shared memory.
            if is_done == "PT" or space is Space.GLOBAL:
                old, values = int.from_bytes(data[part], "little"), [column[lane] for column in columns]
                data[part] = (combine(old, *values) % (1 << 8 * size)).to_bytes(size, "little")
                olds[lane] = int(old == values[0]) if "CAST" in has else old
        self._write_lanes(result, olds, mask, size)
        self._write_lanes(is_done, dict.fromkeys(olds, 1), mask)

    _ldg = _lds = _ldl = _ld
    _stg = _sts = _stl = _st
    _atomg = _atoms = _red = _redg = _atom

    def _qspc(self, statement, mask):
        wanted = {"G": Space.GLOBAL, "L": Space.LOCAL, "S": Space.SHARED, "D": Space.SHARED}[statement.modifiers[-1]]
        addresses = each(self._value(statements.address(statement.operands[-1], is_wide=True)))
        for result in statement.operands[:-1]:
            self.write(result, tuple(int(_resolved(address)[0] is wanted) for address in addresses), mask)

    # Across lanes

    def _vote(self, statement, mask):
        *ballot, result, predicate = statement.operands
        ayes = _mask_of(self.read(predicate)) & mask
        verdicts = {"ANY": ayes != 0, "ALL": ayes == mask, "EQ": ayes in (0, mask)}
        self.assign([(result, int(verdicts[statement.modifiers[0]])), *zip(ballot, [ayes], strict=False)], mask)

    _voteu = _vote

    def _match(self, statement, mask):
        *results, operand = statement.operands
        values, peers = self.read(operand, 8 if "U64" in statement.modifiers else 4), defaultdict(int)
        for lane in lanes_of(mask):
            peers[values[lane]] |= 1 << lane
        if "ANY" in statement.modifiers:
            return self.write(results[0], tuple(peers[value] for value in values), mask)
        return self.assign([(each, (len(peers) == 1) * (1 if is_predicate(each) else mask)) for each in results], mask)

    def _redux(self, statement, mask):
        values, has = self.read(statement.operands[1]), statement.modifiers or ("AND",)
        self.write(statement.operands[0], reduce(_combination(has), (values[at] for at in lanes_of(mask))) & WORD, mask)

    def _shfl(self, statement, mask):
        is_inside, result, *operands = statement.operands
        (values, others, limits), kind, origins = map(self.read, operands), statement.modifiers[0], {}
        for lane in lanes_of(mask):
            other, segment = others[lane] & 31, limits[lane] >> 8 & 31
            first, last = lane & segment, lane & segment | limits[lane] & 31 & ~segment
            origin = {"UP": lane - other, "DOWN": lane + other, "BFLY": lane ^ other, "IDX": first | other & ~segment}[
                kind
            ]
            if origin >= last if kind == "UP" else origin <= last:
                origins[lane] = origin
        self.write(result, tuple(values[origins.get(lane, lane)] for lane in range(32)), mask)
        self._write_lanes(is_inside, dict.fromkeys(origins, 1), mask)

    def _bar(self, statement, mask):
        kind, operands, lead = statement.modifiers[0], list(statement.operands), lowest_lane(mask)
        if kind not in ("SYNC", "ARV", "RED"):
            raise NoRule(kind)
        ayes = _mask_of(self.read(operands.pop())) & mask if kind == "RED" else 0
        number, threads = (self.read(operand)[lead] for operand in [*operands, "RZ"][:2])
        # One register can hold both.
        threads >>= 16 if operands[0][0] == "R" and operands[1:] == operands[:1] else 0
        self.is_waiting = kind != "ARV"
        self.block.arrive(self, number & 15, threads & 0xFFF, ayes.bit_count(), mask.bit_count())
        self._reduction = statement.modifiers[1:2]

    def _b2r(self, statement, mask):
        if statement.modifiers != ("RESULT",):
            raise NoRule("a barrier's state")
        ayes, voters = self.tally
        verdict = int(ayes == voters if self._reduction == ("AND",) else ayes > 0)
        self.assign(zip(statement.operands, (ayes, verdict), strict=False), mask)

    # Control flow

    def _jump(self, targets):
        """`targets` has the mask of the active lanes that go to each PC. Those that fall through run first."""
        pc, staying = self.pc, self.groups[0].mask & ~sum(targets.values())
        self.groups[:1] = [Group(*place) for place in ((pc, staying), *targets.items()) if place[1]]

    def _bra(self, statement, mask):
        *conditions, target = statement.operands
        for operand in conditions:
            mask &= _mask_of(self.read(operand)) if is_predicate(operand) else ALL_LANES
        if {"DIV", "CONV"} & set(statement.modifiers):
            wanted = self._named_lanes([operand for operand in conditions if not is_predicate(operand)])
            mask *= bool(wanted & ~self.groups[0].mask) == ("DIV" in statement.modifiers)
        self._jump({int(target, 16): mask})

    def _named_lanes(self, operands, group=None):
        masks = self.read(operands[0]) if operands else each(ALL_LANES)
        return reduce(operator.or_, (masks[lane] for lane in lanes_of((group or self.groups[0]).mask))) & self.valid

    def _call(self, statement, mask):
        (first, *offset), name, targets = statement.operands, statement.name, defaultdict(int)
        if first[0] == "R" and first[1:].isdecimal():
            base = int(offset[0] if offset else "0", 16) + (self.pc if name == "BRX" else 0)
            addresses = [base + signed(address, 64) for address in self.read(first, 8)]
        else:
            addresses = each(int(first, 16) if first.startswith("0x") else self.gpu.symbol(first))
        for lane in lanes_of(mask):
            targets[addresses[lane]] |= 1 << lane
        for target, lanes in targets.items():
            if (function := self.gpu.function_at(target)) is None:
                raise NoRule("code outside the module")
            # The compiler also uses CALL as a jump within a function.
            if name == "RET" or (name == "CALL" and target == function.address):
                for lane in lanes_of(lanes):
                    self.stacks[lane] = self.stacks[lane][1:] if name == "RET" else (self.pc, *self.stacks[lane])
        self._jump(targets)

    _ret = _brx = _call

    def _lepc(self, statement, mask):
        result, *target = statement.operands
        self._write_lanes(result, dict.fromkeys(range(32), int(target[0], 16) if target else self.pc - 16), mask, 8)

    def _exit(self, statement, mask):
        mask &= _mask_of(self.read(statement.operands[0])) if statement.operands else mask
        self.valid &= ~mask
        self._jump({0: mask})
        self.groups = [group for group in self.groups if group.pc]
        if self.valid:
            self._reschedule()

    def _bpt(self, statement, mask):
        raise AssertionError("the kernel trapped")

    def _bssy(self, statement, mask):
        self.write(statement.operands[0], mask, mask)

    def _bmov(self, statement, mask):
        result, operand = statement.operands
        self.write(result, self._value(operand if operand[0] == "B" else source(operand)), mask)

    def _break(self, statement, mask):
        *conditions, barrier = statement.operands
        if mask := mask & (_mask_of(self.read(conditions[0])) if conditions else mask):
            self._leave(barrier, mask)
            self._reschedule()

    def _leave(self, barrier, mask):
        members = self._value(barrier)
        self.write(barrier, _apply(operator.and_, members, ~mask), each(members)[lowest_lane(mask)] & self.valid)

    def _bsync(self, statement, mask):
        if len(self.groups) > 1 or mask != self.valid or "COLLECTIVE" in statement.modifiers:
            self._jump({self.pc - 16: mask})
            next(group for group in self.groups if group.mask == mask).waits_at = statement
            self._reschedule()

    _warpsync = _bsync

    def _endcollective(self, statement, mask):
        self.groups[:1] = self._after_collective

    def _yield(self, statement, mask):
        """Lanes that wait at a BSYNC do not wait for those that spin."""
        if len(self.groups) > 1:
            pc, is_alone = self.pc, all(group.waits_at for group in self.groups[1:])
            self.groups.append(self.groups.pop(0))
            if is_alone and pc in self._yields:
                self._stop_waiting()
            self._yields.add(pc)
            self._reschedule()

    def _nanosleep(self, statement, mask):
        self.turns_asleep = self.read(statement.operands[-1])[lowest_lane(mask)] // 100
        self._yield(statement, mask)

    def _awaited(self, group):
        name, operands = group.waits_at.name, group.waits_at.operands
        if name == "BSYNC":
            return each(self._value(operands[0]))[lowest_lane(group.mask)] & self.valid
        return self._named_lanes(() if "ALL" in group.waits_at.modifiers else operands, group)

    def _reschedule(self):
        """Lets through the lanes whose wait is over, and makes a group that can run the active one."""
        waiting = {group: self._awaited(group) for group in self.groups if group.waits_at}
        collective = {group for group in waiting if "COLLECTIVE" in group.waits_at.modifiers}
        for group, awaited in waiting.items():
            # Only a collective joins lanes at different instructions.
            alike = {other for other in collective if group in collective and waiting[other] == awaited}
            peers = [other for other in waiting if other.pc == group.pc or other in alike]
            if not awaited & ~sum(peer.mask for peer in peers):
                self._join(peers)
                return
        if len(waiting) == len(self.groups):
            assert self._stop_waiting(), "the warp's lanes wait for each other"
        self.groups.sort(key=lambda group: group.waits_at is not None)

    def _join(self, peers):
        if "COLLECTIVE" in peers[0].waits_at.modifiers:
            places = defaultdict(int)
            for peer in peers:
                places[int(peer.waits_at.operands[-1], 16)] |= peer.mask
            self._after_collective = [Group(*place) for place in places.items()]
        joined = Group(peers[0].pc + 16, sum(peer.mask for peer in peers))
        self.groups = [joined, *(group for group in self.groups if group not in peers)]
        if len(self.groups) == 1:
            self._yields.clear()

    def _stop_waiting(self):
        """Lets the lanes at the innermost BSYNC go on without the others. False if there are none."""
        waiting = [group for group in self.groups if group.waits_at and group.waits_at.name == "BSYNC"]
        if waiting:
            first = min(waiting, key=lambda group: self._awaited(group).bit_count())
            peers = [group for group in waiting if group.pc == first.pc]
            self._leave(first.waits_at.operands[0], sum(peer.mask for peer in peers))
            self._join(peers)
        return bool(waiting)


def _joined(low, high, word):
    return high << 32 * word | low


def _resolved(address):
    for space, start in ((Space.SHARED, WINDOWS.shared), (Space.LOCAL, WINDOWS.local)):
        if 0 <= address - start < _WINDOW_SIZE:
            return space, address - start
    return Space.GLOBAL, address


@cache
def _combination(modifiers):
    """What an atomic or a reduction makes of the old value and its operands."""
    combine = next((_COMBINATIONS[modifier] for modifier in modifiers if modifier in _COMBINATIONS), None)
    if combine is None or any("F16" in each or "x" in each or each == "F64" for each in modifiers):
        raise NoRule(".".join(modifiers))
    if "F32" in modifiers:
        return lambda *words: to_bits(combine(*map(to_float, words)), modifiers)
    bits = 32 if "S32" in modifiers else 64 if "S64" in modifiers else 0
    return (lambda *words: combine(*(signed(word % (1 << bits), bits) for word in words))) if bits else combine
