"""Makes filters together with their answers, by the rules of docs/filters.md. It shares no code with filter_lang."""

import math
import re
from fractions import Fraction
from typing import Any, NamedTuple

UNKNOWN = type("Unknown", (), {"__repr__": lambda _: "UNKNOWN"})()
STATUSES = ("Active", "Exited", "Not Launched")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_LEVEL = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_TIGHT = len(_LEVELS)
_SPELLINGS = {"&&": ("&&", "and", "AND"), "||": ("||", "or"), "==": ("==", "="), "!=": ("!=", "<>")}
_ATOMS = (*"abAB_1 .é", r"\w", r"\W", r"\d", r"\s", r"\S", "[ab]", "[^a]", r"[^\d_]", "[A-b]", r"\n")
_REPEATS = ("", "", "", "*", "+", "?", "*?", "{2}", "{1,2}", "{,3}", "{2,}")


class Made(NamedTuple):
    text: str
    value: Any
    level: int = _TIGHT

    def within(self, level):
        return self.text if self.level >= level else f"({self.text})"


def random_text(chance):
    return "".join(chance.choices("aabbAB_1 \néÉ", k=chance.randrange(7)))


def random_row(chance):
    def cell(value):
        return chance.choices([value, None, UNKNOWN], [8, 1, 1])[0]

    return {
        "Wait Line": cell(chance.randrange(-3, 12)),
        "Size": cell(chance.choice([0, 1, 7, 4096, 2**47 + 5])),
        "Active Mask": cell(chance.choice([0, 0xFFFFFFFF, chance.getrandbits(32)])),
        "Name": cell(random_text(chance)),
        "Status": cell(chance.choice(STATUSES)),
        "blockIdx": cell(tuple(chance.choices(range(2), k=3))),
        "Lanes": cell(tuple(chance.choices(STATUSES, k=4))),
    }


def random_pattern(chance, depth=2):
    def part():
        roll = chance.random()
        if roll < 0.15:
            return chance.choice(["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?<=a)", r"(?<!\w)", "(?<=a[bB])"])
        if roll < 0.25 and depth:
            return f"({chance.choice(['?=', '?!'])}{random_pattern(chance, depth - 1)})"
        if roll < 0.5 and depth:
            opening = chance.choice(["", "", "?:", "?i:", "?s:", "?m:", "?-i:"])
            return f"({opening}{random_pattern(chance, depth - 1)}){chance.choice(_REPEATS)}"
        return chance.choice(_ATOMS) + chance.choice(_REPEATS)

    return "|".join("".join(part() for _ in range(chance.randint(1, 3))) for _ in range(chance.choice([1, 1, 2])))


def _apply(function, *values, of_null=None):
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    return of_null if None in values else function(*values)


def _calculate(sign, a, b):
    if (sign in "/%" and b == 0) or (sign in ("<<", ">>") and b < 0) or (sign == "<<" and b > 128):
        return UNKNOWN
    if sign in "/%":
        quotient = math.trunc(Fraction(a, b))
        return quotient if sign == "/" else a - b * quotient
    result = eval(f"a {sign} b")
    return UNKNOWN if sign in ("*", "<<") and abs(result) >= 2**256 else result


def _equal(a, b):
    return UNKNOWN if a is UNKNOWN or b is UNKNOWN else a == b


def _negated(value):
    return value if value is UNKNOWN else not value


def _joined(sign, values):
    """Kleene's logic: false < unknown < true."""
    return (max if sign == "||" else min)(values, key=[False, UNKNOWN, True].index)


class Maker:
    def __init__(self, chance, row):
        self.pick, self.chance, self.row = chance.choice, chance, row

    def column(self, name):
        return self.pick([f'$("{name}")', name.replace(" ", ""), name.lower().replace(" ", "_")]), self.row[name]

    def binary(self, sign, left, right, value):
        level = _LEVEL[sign]
        spelt = self.pick(_SPELLINGS.get(sign, [sign]))
        return Made(f"{left.within(level)} {spelt} {right.within(level + 1)}", value, level)

    def number(self, depth):
        match self.chance.randrange(9 if depth else 5):
            case 0:
                value = self.pick([1, 2, 3, 5, 31, 200, 2**40])
                return Made(self.pick([str, hex, bin])(value), value)
            case 1:
                return Made(*self.column(self.pick(["Wait Line", "Size"])))
            case 2:
                (text, triple), axis = self.column("blockIdx"), self.chance.randrange(3)
                return Made(f"{text}.{'xyz'[axis]}", _apply(lambda triple: triple[axis], triple))
            case 3:
                (text, mask), flip = self.column("Active Mask"), self.pick(["", "~"])
                count = _apply(lambda mask: f"{mask:032b}".count("0" if flip else "1"), mask)
                return Made(f"popcount({flip}{text})", count)
            case 4:
                (text, lanes), status = self.column("Lanes"), self.pick(STATUSES)
                return Made(f'{text}.Count("{status.lower()}")', _apply(lambda lanes: lanes.count(status), lanes))
            case 5:
                sign, inner = self.pick("-~"), self.number(depth - 1)
                return Made(sign + inner.within(_TIGHT), _apply(lambda a: -a - (sign == "~"), inner.value))
        sign = self.pick(["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"])
        left, right = self.number(depth - 1), self.number(depth - 1)
        return self.binary(sign, left, right, _apply(lambda a, b: _calculate(sign, a, b), left.value, right.value))

    def condition(self, depth):
        match self.chance.randrange(12 if depth else 7):
            case 0:
                sign, left, right = self.pick(["<", "<=", ">", ">="]), self.number(2), self.number(1)
                value = _apply(lambda a, b: eval(f"a {sign} b"), left.value, right.value, of_null=False)
                return self.binary(sign, left, right, value)
            case 1:
                return self.equality(self.number(2), self.pick([self.number(1), Made("null", None)]))
            case 2:
                left, items = self.number(1), [self.number(1) for _ in range(self.chance.randint(1, 4))]
                value, word = _joined("||", [_equal(left.value, item.value) for item in items]), self.pick(["", "not "])
                text = f"{left.within(_LEVEL['=='])} {word}in ({', '.join(item.text for item in items)})"
                return Made(text, _negated(value) if word else value, _LEVEL["=="])
            case 3:
                status, triple = self.pick(STATUSES), tuple(self.chance.choices(range(2), k=3))
                name, other = self.pick(
                    [
                        ("Status", Made(f"'{status.upper()}'", status)),
                        ("blockIdx", Made(str(triple), triple)),
                        ("Active Mask", Made("~0", 0xFFFFFFFF)),
                    ]
                )
                return self.equality(Made(*self.column(name)), other)
            case 4:
                (text, name), part = self.column("Name"), "".join(self.chance.choices("ab", k=self.pick([1, 2])))
                method, form = self.pick([("StartsWith", r"\A{}"), ("EndsWith", r"{}\Z"), ("Contains", "{}")])
                value = _apply(lambda name: bool(re.search(form.format(part), name)), name, of_null=False)
                return Made(f'{text}.{method}("{part}")', value)
            case 5:
                (text, name), pattern = self.column("Name"), random_pattern(self.chance, 1)
                value = _apply(lambda name: bool(re.search(pattern, name)), name, of_null=False)
                return Made(f'{text}.Matches("{pattern}")', value)
            case 6:
                text, value = self.column(self.pick(list(self.row)))
                return Made(f"unavailable({text})", value is UNKNOWN)
            case 7:
                inner = self.condition(depth - 1)
                return Made(f"!{inner.within(_TIGHT)}", _negated(inner.value))
            case 8:
                inner = self.condition(depth - 1)
                return Made(f"not {inner.within(_LEVEL['|'])}", _negated(inner.value), _LEVEL["|"])
        sign, left, right = self.pick(["&&", "||"]), self.condition(depth - 1), self.condition(depth - 1)
        return self.binary(sign, left, right, _joined(sign, [left.value, right.value]))

    def equality(self, left, right):
        sign, value = self.pick(["==", "!="]), _equal(left.value, right.value)
        return self.binary(sign, left, right, value if sign == "==" else _negated(value))
