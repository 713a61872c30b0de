"""Random contractions in Tile, and what they mean by enumeration."""

import dataclasses
import math
import os
import random

import numpy as np

AGGREGATES = {"+": math.fsum, "*": math.prod, ">": max, "<": min, "=": sum}
BODIES = {
    "{}": lambda a: a,
    "{} * {}": lambda a, b: a * b,
    "{} + {}": lambda a, b: a + b,
    "{} == {}": lambda a, b: float(a == b),
    "{} == {} ? {}": lambda a, b, c: c * (a == b),
}


def seeds(count: int) -> range:
    first = int(os.environ.get("TENUN_TEST_SEED", "0"))
    return range(first, first + count * int(os.environ.get("TENUN_TEST_SCALE", "1")))


@dataclasses.dataclass
class Bound:
    """0 <= (coefficients . indices + offset) / divisor < size"""

    coefficients: list[int]
    offset: int
    divisor: int
    size: int

    def __str__(self) -> str:
        terms = [f"{factor}{index}" for factor, index in zip(self.coefficients, "ijkl", strict=False) if factor]
        return f"({' + '.join([*terms, str(self.offset)])}) / {self.divisor}"


class Contraction:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self._draw()
        while len(self._points()) < 6 and self.dice.random() < 0.95:
            self._draw()

    def _draw(self) -> None:
        dice = self.dice
        self.indices = dice.randint(1, 4)
        self.aggregate = dice.choice("++++**>><=")
        self.body = dice.choices(list(BODIES), [4, 4, 2, 1, 1])[0]
        self.has_default = dice.random() < 0.2
        self.result = self._bounds(dice.choice([0, 1, 1, 2, 2, 3]))
        self.operands = [self._bounds(dice.choice([0, 1, 1, 2, 2, 3])) for _ in range(self.body.count("{}"))]
        self.constraints = self._bounds(dice.choice([0, 0, 1, 2]))
        while np.linalg.matrix_rank([[0] * self.indices] + [b.coefficients for b in self.bounds]) < self.indices:
            self.constraints += self._bounds(1)
        self.shape = [bound.size for bound in self.result]
        self.shapes = [[bound.size for bound in access] for access in self.operands] + [self.shape] * self.has_default

    def _bounds(self, count: int) -> list[Bound]:
        dice, bounds = self.dice, []
        for _ in range(count):
            coefficients = [0] * self.indices
            for index in dice.choices(range(self.indices), k=dice.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 3])):
                coefficients[index] = dice.choice([1, 1, 1, 1, 1, 1, -1, -1, 2, 2, -2, 3, 4, 6])
            divisor = dice.choice([1] * 10 + [2, 3]) if any(coefficients) else 1
            size = dice.choices([0, 1, 2, 3, 4, 5, 7, 19], [1, 8, 20, 20, 20, 20, 20, 10])[0]
            bounds.append(Bound(coefficients, dice.choice([0, 0, 0, 0, 1, -1, 2]), divisor, size))
        return bounds

    @property
    def bounds(self) -> list[Bound]:
        return [*self.result, *(bound for access in self.operands for bound in access), *self.constraints]

    def __str__(self) -> str:
        def listed(items: list) -> str:
            return ", ".join(map(str, items))

        names = list("ABC"[: len(self.operands)]) + ["T"] * self.has_default
        body = self.body.format(*(f"{name}[{listed(x)}]" for name, x in zip(names, self.operands, strict=False)))
        ending = "".join(f", {bound} < {bound.size}" for bound in self.constraints) + " default T" * self.has_default
        target = f"O[{listed(self.result)} : {listed(self.shape)}]"
        return f"function ({listed(names)}) -> (O) {{ {target} = {self.aggregate}({body}){ending}; }}"

    def _points(self) -> np.ndarray:
        """The value of each bound at each point where all hold. Some independent ones determine the point."""
        basis = []
        for bound in self.bounds:
            if np.linalg.matrix_rank([b.coefficients for b in [*basis, bound]]) > len(basis):
                basis.append(bound)
        values = np.indices([bound.size for bound in basis]).reshape(len(basis), -1).T
        numerators = values * [bound.divisor for bound in basis] - [bound.offset for bound in basis]
        points = np.linalg.solve([bound.coefficients for bound in basis], numerators.T).T
        points = points[(abs(points - points.round()) < 1e-6).all(1)].round().astype(int)
        all_values = np.stack([(points @ b.coefficients + b.offset) / b.divisor for b in self.bounds], 1)
        holds = (all_values % 1 == 0) & (all_values >= 0) & (all_values < [bound.size for bound in self.bounds])
        return all_values[holds.all(1)].astype(int)

    def terms(self) -> list[list[tuple[int, ...]]]:
        """For each term that counts, its position in the result and then in each operand."""
        accesses = [self.result, *self.operands]
        return [[tuple(next(values) for _ in access) for access in accesses] for values in map(iter, self._points())]

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray | None:
        """None if it assigns twice."""
        terms = {}
        for element, *positions in self.terms():
            operands = (float(x[position]) for x, position in zip(inputs, positions, strict=False))
            terms.setdefault(element, []).append(BODIES[self.body](*operands))
        if self.aggregate == "=" and any(len(each) > 1 for each in terms.values()):
            return None
        result = np.array(inputs[-1], float) if self.has_default else np.zeros(self.shape)
        for element, each in terms.items():
            result[element] = AGGREGATES[self.aggregate](each)
        return result


class Convolution(Contraction):
    """A sum of products in which each operand has an index of the result to itself, and reaches past its edges."""

    def _draw(self) -> None:
        dice = self.dice

        def plain(index: int) -> Bound:
            return Bound([int(index == each) for each in range(4)], 0, 1, dice.choice([2, 3, 5, 12]))

        def window() -> Bound:
            steps = [0, 0, dice.choice([1, 1, 2, -1, 3]), dice.choice([1, 1, -1, 2])]
            return Bound(steps, dice.randint(-4, 4), 1, dice.choice([2, 5, 9, 19]))

        self.indices, self.aggregate, self.body, self.has_default, self.constraints = 4, "+", "{} * {}", False, []
        self.result = [plain(0), plain(1), plain(2)]
        self.operands = [[plain(0), window()], [plain(1), plain(3), *[window() for _ in range(dice.choice([0, 0, 1]))]]]
        self.shape = [bound.size for bound in self.result]
        self.shapes = [[bound.size for bound in access] for access in self.operands]
