"""A number with its noun, for messages and pages."""


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("s") else "s")


def count(number: int, one: str, several: str = "") -> str:
    """As in "1 scan" and "1,200 scans". Give `several` where a verb must agree too."""
    return f"{number:,} {one if number == 1 else several or plural(one)}"
