"""Prints the report that `fuse`, `inspect` and `quantize` share."""

from collections import Counter
from typing import TYPE_CHECKING

from .console import print_json, print_line, print_table

if TYPE_CHECKING:
    from ..rewrite.report import ProductReport, Report


_MOST_ROWS = 500  # a terminal table takes about a millisecond a row, and nobody reads more


def print_report(report: "Report", as_json: bool) -> None:
    if as_json:
        print_json(report.to_dict())
        return
    if report.products:
        rows = [_row(product, report.target) for product in report.products[:_MOST_ROWS]]
        headers = [header for header in rows[0] if any(row[header] for row in rows)]
        print_table("", headers, ([row[header] for header in headers] for row in rows))
    if len(report.products) > _MOST_ROWS:
        print_line(f"... and {len(report.products) - _MOST_ROWS} more products; --json lists them all.")
    print_line(report.summary(), style="bold")
    for reason, count in Counter(product.reason for product in report.unfused).most_common():
        print_line(f"  {count} left: {reason}")
    for note in report.notes:
        print_line(note)
    if report.casts:
        print_line(f"Casts added for the target: {len(report.casts)}")
        for cast in report.casts:
            print_line(f"  {cast}")


def _row(product: "ProductReport", target: str | None) -> dict[str, str]:
    result = "fused" if product.fused else "left"
    return {
        "Product": product.name,
        "Mode": product.mode,
        "Weights": f"{product.share:.1%}",
        "Error": "" if product.error is None else f"{product.error:.2%}",
        "Result": f"{result}: {product.reason}" if product.reason else result,
        f"On {target}": product.placement_detail,
    }
