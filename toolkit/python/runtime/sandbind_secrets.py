"""The values of the leases' variables, which are never saved or shown. The guest says which they are."""

from __future__ import annotations

# The name of each value that this process has been given.
names: dict[str, str] = {}
SHORTEST_START = 16


def mask(text: str) -> str:
    for value in sorted(names, key=len, reverse=True):
        text = text.replace(value, f"[secret {names[value]}]")
        if value[:SHORTEST_START] in text:
            text = mask_starts(text, value)
    return text


def mask_starts(text: str, value: str) -> str:
    """Masks a value that was cut short with three dots, as pandas does in a table."""
    *parts, last = text.split("...")
    for index, part in enumerate(parts):
        for length in range(min(len(part), len(value)), SHORTEST_START - 1, -1):
            if part.endswith(value[:length]):
                parts[index] = f"{part[:-length]}[secret {names[value]}]"
                break
    return "...".join([*parts, last])


def find(data: memoryview) -> str | None:
    """Returns the name of one that some bytes hold, as Python or NumPy would store it."""
    window = 4 << 20
    for value, name in names.items():
        forms = [value.encode(encoding, "surrogatepass") for encoding in ("utf-8", "utf-32-le")]
        for start in range(0, len(data), window):
            part = bytes(data[start:start + window + len(forms[1])])
            if any(form in part for form in forms):
                return name
    return None


def longest() -> int:
    """Returns how many bytes one can take."""
    return 4 * max(map(len, names), default=0)
