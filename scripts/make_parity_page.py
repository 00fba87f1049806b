"""Rewrite the tables of docs/parity.md from the cases that the tests run; with --check, only compare."""

import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
PAGE = PROJECT / "docs" / "parity.md"
BEGIN, END = "<!-- Written by scripts/make_parity_page.py -->\n", "<!-- End of what the script writes -->\n"


def tables() -> str:
    sys.path.insert(0, str(PROJECT / "tests" / "parity"))
    from parity_cases import ALWAYS_INSTALLED, FITTED, SECTIONS  # type: ignore[import-not-found]

    lines = [""]
    for section in SECTIONS:
        if section.library in ALWAYS_INSTALLED:
            check = "Checked against the library."
        elif section.library:
            check = "Checked against a NumPy version, and against the library where it is installed."
        else:
            check = "Checked against a NumPy version only."
        lines += [f"### {section.title}", "", check, "", "| You use | `imnorm …` |", "|---|---|"]
        for case in section.cases:
            call, _, comment = case.call.partition("  # ")
            command = f'`fit "{case.step}"`, then `apply`' if case.routes == FITTED else f"`{case.step}`"
            lines.append(f"| `{call}`{f', {comment}' if comment else ''} | {command} |")
        lines += ["", section.remark, ""] if section.remark else [""]
    return "\n".join([*lines, ""])


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    current = page[: page.index(BEGIN)] + BEGIN + tables() + page[page.index(END) :]
    if "--check" not in sys.argv:
        PAGE.write_text(current, encoding="utf-8")
    elif current != page:
        sys.exit("docs/parity.md is stale; run python scripts/make_parity_page.py")


if __name__ == "__main__":
    main()
