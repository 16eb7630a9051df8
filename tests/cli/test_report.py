"""`slicewise report`: what the page holds, and that it needs nothing else."""

import base64
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import toy_store
from campaigns import STEADY, command, run
from slicewise.cli.output import charts
from slicewise.cli.output.report import write_report
from slicewise.storage import StoreError
from slicewise.storage.schema.entries import Failure
from slicewise.storage.schema.spans import Span
from slicewise.storage.schema.timeline import Sample, Timeline
from slicewise.storage.store import Store
from slicewise.tasks.errors import BadInput

MARKUP = "<script>alert(1)</script> $\\frac{$"


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.text, self.tags, self.pictures = "", set(), {}
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.pictures[dict(attributes)["alt"]] = drawing(dict(attributes)["src"])

    def handle_data(self, data):
        self.text += data


def drawing(address):
    kind, _, content = address.partition(",")
    assert kind == "data:image/svg+xml;base64"
    return base64.b64decode(content).decode()


@pytest.mark.slow
def test_the_page_holds_the_results_the_charts_and_the_provenance(store, tmp_path):
    run(STEADY, store, {"stop": 10**5, "rounds": 500}, slice="20ms", launch="5ms")
    assert command("report", store, "-o", tmp_path / "r.html").returncode == 0
    page = Page(tmp_path / "r.html")
    assert list(page.pictures) == ["Progress", "Rate of each device", "Launch lengths", "Histogram residues"]
    for text in (
        "s.zarr done",
        "100,000 of 100,000 items",
        "count100,000",
        "mean0.00012",
        "code of visit",
        STEADY,
    ):
        assert text in page.text
    assert not page.tags & {"script", "link", "a", "iframe"}


def test_a_campaign_with_no_work_yet_has_a_page_and_its_users_text_stays_text(store, tmp_path):
    toy_store.create(store)
    write_report(store, tmp_path / "r.html")
    assert not Page(tmp_path / "r.html").pictures

    timeline = Timeline()
    for n in range(20):
        timeline = timeline.adding(Sample(1e9 + n, f"{MARKUP} {n}", 2**63 + n, 1.0), [0.005])
    changes = {"timeline": timeline, "summary": {MARKUP: MARKUP}, "failure": Failure(Span(0, 1), MARKUP)}
    Store(store).update(lambda head: replace(head, **changes).noting("hang", MARKUP))
    write_report(store, tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert "script" not in page.tags and page.text.count(MARKUP) == 24
    assert "13 others" in page.pictures["Progress"] and "fault" in page.pictures["Progress"]


@pytest.mark.parametrize(
    ("shape", "is_picture"), [((), False), ((5000,), False), ((3000, 2), True), ((9, 3, 8), True)]
)
def test_a_frame_is_a_line_or_a_picture(shape, is_picture):
    assert ("<image" in drawing(charts.frame(np.ones(shape, np.uint8)))) == is_picture


@pytest.mark.parametrize(
    ("name", "message"), [("s.zarr/zarr.json", "ends in .html"), ("none/r.html", "No such")]
)
def test_a_wrong_file_is_refused(store, tmp_path, name, message):
    toy_store.create(store)
    with pytest.raises((BadInput, StoreError), match=message):
        write_report(store, tmp_path / name)
