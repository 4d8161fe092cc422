"""Random trees of relational operators. Every relation has the integer columns a, b and c."""

import itertools
import random

TABLES = 3


class Queries:
    """`own` lists the aliases of a query's relations, and `outer` those of the queries around it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.aliases = (f"x{number}" for number in itertools.count())

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def tables(self):
        for number in range(TABLES):
            cells = (self.pick("0", "1", "1", "2", "3", "NULL") for _ in range(21))
            rows = ", ".join(
                f"({', '.join(row)})" for row in zip(*[cells] * 3, strict=True)
            )
            yield f"CREATE TABLE t{number} (a BIGINT, b INT, c BIGINT)"
            yield f"INSERT INTO t{number} VALUES {rows}"

    def column(self, aliases):
        return f"{self.pick(*aliases)}.{self.pick(*'abc')}"

    def aggregate(self, own):
        call = self.pick(
            "count(*)", "count({})", "count(DISTINCT {})", "max({})", "sum({})::BIGINT"
        )
        return call.format(self.column(own))

    def order(self):
        return ", ".join(
            f"{place} {self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}"
            for place in self.random.sample([1, 2, 3], 3)
        )

    def lookup(self, depth, outer):
        """The FROM and WHERE of a correlated subquery, and its alias."""
        own = [next(self.aliases)]
        rows = f"{self.relation(depth - 1, outer)} {own[0]}"
        return f"FROM {rows} WHERE {self.condition(0, own, outer)}", own

    def condition(self, depth, own, outer):
        subject = self.column(own)
        if depth > 0 and self.chance(0.4):
            rows, inner = self.lookup(depth, own + outer)
            item = self.pick(self.column(inner), self.aggregate(inner))
            test = self.pick(
                "EXISTS", "NOT EXISTS", "{} IN", "{} NOT IN", "{} > ALL", "{} <= ANY"
            )
            return f"{test.format(subject)} (SELECT {item} {rows})"
        if self.chance(0.15):
            parts = (self.condition(depth, own, outer) for _ in range(2))
            return f"({self.pick(' AND ', ' OR ').join(parts)})"
        if self.chance(0.1):
            return f"{subject} IS NULL"
        subject = self.pick(subject, subject, subject, f"{subject} % 2")
        return f"{subject} {self.pick('=', '=', '=', '<', '>=', '<>')} {self.column(outer or own)}"

    def value(self, depth, own, outer):
        if depth > 0 and self.chance(0.2):
            rows, inner = self.lookup(depth, own + outer)
            first = (
                f"SELECT {self.column(inner)} {rows} ORDER BY 1 DESC NULLS LAST LIMIT 1"
            )
            return f"({self.pick(first, f'SELECT {self.aggregate(inner)} {rows}')})"
        return self.pick("{}", "{}", "{}", "coalesce({}, 0)").format(
            self.column(own + outer)
        )

    def joins(self, depth, outer):
        own = [next(self.aliases)]
        rows = f"{self.relation(depth, outer)} {own[0]}"
        while len(own) < 3 and self.chance(0.35):
            alias, kind = (
                next(self.aliases),
                self.pick("INNER", "LEFT", "RIGHT", "FULL"),
            )
            if kind in ("INNER", "LEFT") and self.chance(0.4):
                lookup, _ = self.lookup(depth + 1, own + outer)
                rows += f" {kind} JOIN LATERAL (SELECT * {lookup}) {alias} ON true"
            else:
                keys = f"{self.column(own)} = {self.column([alias])}"
                rows += f" {kind} JOIN {self.relation(depth, outer)} {alias} ON {keys}"
            own.append(alias)
        where = (
            f" WHERE {self.condition(depth, own, outer)}" if self.chance(0.5) else ""
        )
        return f"FROM {rows}{where}", own

    def select(self, depth, outer=()):
        outer = list(outer)
        kind = self.pick(
            "sets", "groups", "groups", "groups", "distinct", "window", "limit", "plain"
        )
        if kind == "sets":
            sides = (
                f"SELECT * FROM {self.relation(depth, outer)} {next(self.aliases)}"
                for _ in range(2)
            )
            return self.pick(" UNION ", " UNION ALL ", " INTERSECT ", " EXCEPT ").join(
                sides
            )
        rows, own = self.joins(depth, outer)
        if kind == "groups":
            keys = list(
                dict.fromkeys(self.column(own) for _ in range(self.pick(0, 1, 2, 2)))
            )
            items = keys + [self.aggregate(own) for _ in range(3 - len(keys))]
            rows += f" GROUP BY {', '.join(keys)}" if keys else ""
            rows += f" HAVING {self.aggregate(own)} < 2" if self.chance(0.15) else ""
        else:
            items = [self.value(depth, own, outer) for _ in range(3)]
        if kind == "window":
            items[0] = (
                f"{self.pick('rank()', 'count(*)')} OVER (ORDER BY {self.column(own)} NULLS LAST)"
            )
        elif kind == "limit":
            rows += f" ORDER BY {self.order()} LIMIT 3 OFFSET {self.pick(0, 1)}"
        named = ", ".join(
            f"{item} AS {name}" for item, name in zip(items, "abc", strict=True)
        )
        return f"SELECT {'DISTINCT ' if kind == 'distinct' else ''}{named} {rows}"

    def relation(self, depth, outer):
        if depth <= 0 or self.chance(0.25):
            return f"t{self.random.randrange(TABLES)}"
        return f"({self.select(depth - 1, outer)})"
