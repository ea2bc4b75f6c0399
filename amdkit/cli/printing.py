"""Each command's result as text for standard output."""

import json
from typing import Any

from amdkit.words import count


def show(command: str, result: Any, as_json: bool, out: str | None) -> str:
    if command == "models":
        return result.to_json(orient="records", indent=2) if as_json else _models(result)
    if command == "predict":
        return _predictions(result, out)
    return json.dumps(result.to_dict(), indent=2) if as_json else repr(result)


def _models(table: Any) -> str:
    width = table["name"].str.len().max()
    counts = table["parameters"].astype(object).map("{:,}".format, na_action="ignore").fillna("")
    return "\n".join(
        f"{row.name:<{width}}  {count:>11}  {'pretrained' * row.pretrained:<10}  {row.about}"
        for row, count in zip(table.itertuples(), counts, strict=True)
    )


def _predictions(table: Any, out: str | None) -> str:
    if out is None:
        from amdkit.tables import table_text

        return table_text(table).rstrip("\n")
    counts = ", ".join(f"{name} {n:,}" for name, n in table["predicted"].value_counts().items())
    return (
        f"{count(len(table), 'image')}: {counts}. {table['uncertain'].sum():,} uncertain, "
        f"{table['unfamiliar'].sum():,} unfamiliar.\nPredictions: {out}"
    )
