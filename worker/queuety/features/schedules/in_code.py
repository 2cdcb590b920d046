"""Which schedules the code defines: that of this app, and that of the workers and pools on the tables."""

from collections.abc import Collection, Iterable

from queuety.db.session import Session
from queuety.features.schedules import sql
from queuety.jobs.registry import Registry
from queuety.models import Catalog, collate, fold
from queuety.scaling.sql.catalogs import current_catalogs


def versions(registry: Registry, catalogs: Iterable[Catalog]) -> set[str]:
    published = {version for catalog in catalogs for version in catalog.schedules}
    return published | {each.version for each in registry.schedules.values()}


def defined_among(db: Session, registry: Registry, names: Collection[str]) -> set[str]:
    """Those of these names that the code has, collated."""
    found = {collate(name) for name in names if fold(name) in registry.schedules}
    if entries := sql.entries(db, names) if names else ():
        current = versions(registry, current_catalogs(db))
        found.update(collate(entry.name) for entry in entries if entry.version in current)
    return found
