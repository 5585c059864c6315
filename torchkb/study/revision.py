"""A change of a study's space or candidates."""

import json

from torchkb.domains import Domain, Setting, Space, Table
from torchkb.study.store.header import difference
from torchkb.study.synced_engine import SyncedEngine


def revise(synced: SyncedEngine, given: Domain) -> None:
    """Store `given` as the domain, along with the recorded settings that lie outside it."""
    with synced.ledger(write=True) as ledger:
        header = synced.header
        if given.kind != header.domain.kind or set(given.names) != set(header.domain.names):
            raise ValueError(
                f"revise needs {header.domain.kind}= with the same names, {header.domain.names}. "
                "For other names, add their columns to to_frame() and tell it to a new study."
            )
        if not difference(header.versions[-1], given):
            return
        settings = [side for record in ledger.records() for side in record.setting.sides]
        settings += [header.start] if header.start else []
        kept = {tuple(s.params.items()): s.params for s in settings if not _contains(given, s)}
        wider = given.widened_for([Setting(params) for params in kept.values()])
        for params in kept.values() if isinstance(wider, Space) else ():
            try:
                _in_domain(wider, Setting(params))
            except ValueError as error:
                raise ValueError(f"The record at {params} would be incomplete. {error}") from None
        values = {
            given.kind: given.definition(),
            "kept": list(kept.values()),
            "start": header.start and _in_domain(wider, header.start).stored,
        }
        revised = header.revised(text := json.dumps(values))
        revised.check(None)
        ledger.revise(text, lambda setting: _in_domain(revised.domain, setting))


def _contains(domain: Domain, setting: Setting) -> bool:
    try:
        _in_domain(domain, setting)
    except ValueError:
        return False
    return True


def _in_domain(domain: Domain, setting: Setting) -> Setting:
    """The same values as a setting of `domain`. Among equal rows, it keeps its row if it can."""
    if not isinstance(domain, Table):
        return domain.check(setting.params)
    rows = domain.find(setting.params)
    return domain.check(setting.row if setting.row in rows else rows[0])
