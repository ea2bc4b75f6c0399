"""The audit as a page of its own, with pictures of the copies, and as a section of a report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from amdkit.data.audit_text import LEVELS
from amdkit.files import PathLike
from amdkit.report.markup import write_page
from amdkit.report.privacy import Privacy
from amdkit.words import plural

Row = Mapping[str, Any]


def audit_section(audit: Mapping[str, Any], privacy: Privacy) -> dict[str, Any]:
    """What a page shows of an audit: counts and sentences, but not its lists of paths and ids."""
    findings = [(item["level"], item["text"]) for item in audit.get("findings") or ()]
    said = {text for _, text in findings}
    findings += [("note", text) for text in audit.get("notes") or () if text not in said]
    findings.sort(key=lambda finding: LEVELS.index(finding[0]))
    return {
        "images": audit["images"],
        "patients": audit.get("patients"),
        "classes": audit.get("classes") or {},
        "patients_by_class": audit.get("patients_by_class") or {},
        "splits": audit.get("splits") or {},
        "copies": audit.get("copies") or {},
        "shortcuts": audit.get("shortcuts") or [],
        "findings": [(level, privacy.text(text)) for level, text in findings],
        "counts": {level: sum(found == level for found, _ in findings) for level in LEVELS},
    }


def write_audit_page(
    path: PathLike,
    audit: Mapping[str, Any],
    examples: Sequence[tuple[str, Row, Row, Image.Image, Image.Image]],
    show_ids: bool = False,
) -> Path:
    shared = audit.get("patients_in_several_splits") or []
    ids = [*shared, *(row.get("patient", "") for example in examples for row in example[1:3])]
    privacy = Privacy(ids, audit.get("classes") or (), show_ids)
    pairs = [
        {
            "kind": kind,
            "differences": [
                plural(key)
                for key in ("patient", "label", "split")
                if first.get(key) and second.get(key) and first[key] != second[key]
            ],
            "scans": [
                {
                    "picture": picture,
                    "facts": ", ".join(str(row[key]) for key in ("label", "split") if row.get(key)),
                    "whereabouts": privacy.whereabouts(row),
                }
                for row, picture in zip((first, second), pictures, strict=True)
            ],
        }
        for kind, first, second, *pictures in examples
    ]
    lists = {"Unreadable files": audit.get("unreadable"), "Patients in several splits": shared}
    return write_page(
        path,
        "audit.html",
        title="Audit of a dataset",
        marks=["synthetic data"] if audit.get("synthetic") else [],
        audit=audit_section(audit, privacy),
        pairs=pairs,
        lists={name: items for name, items in lists.items() if items and show_ids},
        show_ids=show_ids,
    )
