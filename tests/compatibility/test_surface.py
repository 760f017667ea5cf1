"""Whatever is public stays so, and nothing becomes public unnoticed."""

import pytest

import lakehouse_assets as lh
from tests.compatibility.surface import RENEW, broken, listed, surface


def test_nothing_public_is_removed_or_changed():
    assert broken(listed(), surface()) == []


def test_everything_public_is_listed():
    assert sorted(surface() - listed()) == [], f"If these are meant to be public, run: {RENEW}"


@pytest.mark.parametrize(
    ("external", "lost"),
    [
        (lambda name, uri=None, *, new=1: None, []),
        (lambda name="t", uri=None: None, []),
        (lambda name, uri=None, *, new: None, ["new is required"]),
        (lambda name, *, uri=None: None, ["uri at place 1"]),
        (lambda name, uri="x": None, ["uri defaults to None"]),
        (lambda name: None, ["uri at place 1", "uri by name", "uri defaults to None"]),
    ],
)
def test_only_an_incompatible_signature_counts_as_broken(monkeypatch, external, lost):
    before = surface()
    monkeypatch.setattr(lh, "external", external)
    assert broken(before, surface()) == [f"lh.external: {line}" for line in lost]
