"""The chart's files, as a tool that fetches them from Git finds them."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_chart_holds_a_copy_of_the_crd_because_flux_drops_links():
    assert [
        path for folder in ("charts", "crds") for path in (ROOT / folder).rglob("*") if path.is_symlink()
    ] == []
    copy, source = ROOT / "charts/queuety/files/queuetypools.yaml", ROOT / "crds/queuetypools.yaml"
    assert copy.read_text() == source.read_text(), f"run: cp {source} {copy}"
