"""Random plain values, rich in those on which a reader may trip."""

# fmt: off
NUMBERS = [
    0, 1, 2, 3, 6, 40, 64, 65, 100, -1, 2**31 - 1, 2**31, 2**53 + 1, 2**64, 10**29, 10**400,
    -0.0, 0.05, 0.5, 0.9, 0.99, 1.0, 1.5, 1e-5, 5e-324, 1e38, 1.7e308, -1.7e308,
    float("inf"), float("-inf"), float("nan"),
]
TEXTS = [
    "", " ", "a", " cat", "\n", "\r\n", "\0", "\\", "'", '"', "é", "😀", "\ud800", "\ufeff", "İ",
    "²", "٣", "15", "-1", "0,9", "1_0", "1e999", "nan", "true", "off", "a" * 64, "a" * 65, "1, 2",
    "a;b", "[]", "{}", "[15, 16]", "[[1], [2, 3]]", '"\\n", ":"', '{"1": false}', "['a']", "{cat}",
    "{{char}}", "(", "(a|b)+", "all", "output", "text", "value", "type",
]
# fmt: on


def value(dice, words=(), depth=0):
    """`words` are further strings that mean something to the reader."""
    kind = dice.random() * (0.7 if depth > 2 else 1)
    if kind < 0.35:
        return dice.choice(NUMBERS)
    if kind < 0.65:
        return text(dice, words)
    if kind < 0.7:
        return dice.choice([None, True, False])
    items = [value(dice, words, depth + 1) for _ in range(dice.randrange(4))]
    return items if kind < 0.9 else {text(dice, words): item for item in items}


def text(dice, words=()):
    return dice.choice(words if words and dice.random() < 0.5 else TEXTS)


def changed(old, dice, words=()):
    """`old` with one part replaced, added or dropped, at any depth."""
    if isinstance(old, dict) and old and dice.random() < 0.8:
        key = dice.choice(list(old))
        if dice.random() < 0.3:
            return {**old, text(dice, words): dice.choice([old[key], value(dice, words)])}
        return {**old, key: changed(old[key], dice, words)}
    if isinstance(old, list) and old and dice.random() < 0.8:
        at = dice.randrange(len(old))
        middle = dice.choice([[], [old[at]] * 2, [changed(old[at], dice, words)]])
        return old[:at] + middle + old[at + 1 :]
    if isinstance(old, int | float) and dice.random() < 0.7:
        return dice.choice(NUMBERS)
    return value(dice, words)
