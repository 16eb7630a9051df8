"""A store on S3: the same behaviour as on a disk, and what is refused."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import object_store
import pytest
import toy_lanes
import toy_store
from campaigns import RING, STEADY, assert_steady, command, run
from object_store import BUCKET, KEY, SECRET
from slicewise.storage import Damaged, StoreError, read_results
from slicewise.storage.arrays import frame_checksums, frames, inputs
from slicewise.storage.errors import Fenced
from slicewise.storage.schema import claims
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks import BadInput, fork
from slicewise.tasks.planning.inputs import read_input
from toy_store import TOTAL, Toy
from workloads import ring


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with object_store.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as environment:
        yield environment


@pytest.fixture
def url(server, monkeypatch, tmp_path):
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/runs/{tmp_path.name}.zarr"


@pytest.fixture(params=["disk", "bucket"])
def place(request, store):
    return store if request.param == "disk" else request.getfixturevalue("url")


@contextmanager
def mock(monkeypatch, put_status=200, reply=b""):
    """A bucket in memory that ignores If-Match and If-None-Match, or that refuses each write."""
    objects = {}

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body=b"", tagged=b""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hashlib.md5(tagged).hexdigest()}"')
            self.end_headers()
            self.wfile.write(body if self.command != "HEAD" else b"")

        def do_GET(self):
            if "list-type" in self.path:
                self.answer(200, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
            else:
                body = objects.get(self.path, b"")
                self.answer(200 if self.path in objects else 404, body, body)

        do_HEAD = do_GET

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if put_status == 200:
                objects[self.path] = body
            self.answer(put_status, reply, body)

        def do_DELETE(self):
            objects.pop(self.path, None)
            self.answer(204)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        for name, value in object_store.environment(http.server_port).items():
            monkeypatch.setenv(name, value)
        yield objects
        http.shutdown()


def test_files_behave_alike_on_a_disk_and_in_a_bucket(place):
    files = Store(place).files
    assert (files.read("a/1").content, files.list("a"), files.list("")) == (None, [], [])
    files.make_root()
    files.make_folders(["a/b", "ab"])
    for key in ("a/1", "a/b/2", "a/b/3", "ab/4"):
        files.write(key, key.encode())
    assert (sorted(files.list("a")), sorted(files.list(""))) == (["a/1", "a/b"], ["a", "ab"])

    seen = files.see(["a/1", "a/new"])
    assert files.read("a/1").content == files.read("a/1").content == b"a/1"
    assert files.swap({"a/1": b"first", "a/new": b"first"}, seen)
    assert not files.swap({"a/1": b"second"}, seen) and not files.swap({"a/new": b"second"}, seen)
    assert files.read("a/1").content == files.read("a/new").content == b"first"

    files.delete(["a/new", "a/never"])
    assert files.read("a/new").content is None
    files.delete_folder("a")
    assert (files.read("a/b/2").content, files.read("ab/4").content) == (None, b"ab/4")
    assert files.room() > 0


@pytest.mark.parametrize("length", [0, 16, 17, 50])
def test_an_input_is_kept_in_parts_and_a_lost_one_is_restored(place, monkeypatch, length):
    monkeypatch.setattr(inputs, "PART_BYTES", 128)
    toy_store.create(place)
    store, array = Store(place), np.arange(2 * length, dtype=np.float32).reshape(length, 2)
    head = store.update(lambda head: replace(head, manifest=replace(head.manifest, inputs={"a": "digest"})))
    store.write_inputs(head, {"a": array})
    keys = store.files.list("_slicewise/inputs")
    assert len(keys) == max(1, -(-length // 16))
    for key in keys:
        store.files.delete([key])
        with pytest.raises(Damaged, match=f"{key} is missing.*--input a=PATH"):
            store.read_input(head, "a")
        store.write_inputs(head, {"a": array})
        np.testing.assert_array_equal(store.read_input(head, "a"), array, strict=True)


def test_racing_writers_lose_no_update(place):
    toy_store.create(place)

    def count(writer):
        store = Store(place)
        for _ in range(10):
            store.update(lambda head: replace(head, checkpoints=head.checkpoints + 1))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(count, range(6)))
    assert Store(place).read().checkpoints == 60


def test_a_clock_that_runs_ahead_costs_a_slice_and_nothing_else(place):
    toy_store.create(place)
    punctual, hasty = Toy(place, "a"), Toy(place, "b")
    lost = punctual.reserve(30)
    hasty.commit(hasty.reserve(40))
    tomorrow = hasty.store.read().created + 86400
    hasty.store.update(lambda head: claims.without_void(head, hasty.store.path, tomorrow, hasty.token))
    with pytest.raises(Fenced):
        punctual.commit(lost, wrong=True)
    while span := hasty.reserve(25):
        hasty.commit(span)
        hasty.settle()
    results, everything = read_results(place), Span(0, TOTAL)
    assert results.totals == {"sum": toy_store.sum_of(everything)}
    assert np.array_equal(results.records["x"], toy_store.records_of(everything)["x"])
    assert not find_damage(Store(place))


def test_a_campaign_in_a_bucket_is_extended_and_read_by_the_commands(url):
    run(STEADY, url, {"stop": 10**5})
    run(STEADY, f"{url}/", {"stop": 3 * 10**5}, extend=True)
    assert_steady(url, 3 * 10**5)
    assert "The store is sound" in command("verify", url).stdout
    assert not [key for key in Store(url).files.list("_slicewise") if "probe" in key]


@pytest.mark.parametrize(
    ("address", "change", "message"),
    [
        ("s3://no-such-bucket/s", {}, "there is no bucket no-such-bucket"),
        (f"s3://{BUCKET}/s", {"AWS_SECRET_ACCESS_KEY": f"not-{SECRET}"}, "refuses the credentials"),
        (f"s3://{BUCKET}/s", {"AWS_ACCESS_KEY_ID": ""}, "Set AWS_ACCESS_KEY_ID"),
        (f"s3://{KEY}:{SECRET}@{BUCKET}/s", {}, "with no credentials"),
        (f"s3://{BUCKET}", {}, "s3://BUCKET/NAME"),
    ],
)
def test_a_wrong_address_or_key_is_named_and_never_shown(url, monkeypatch, address, change, message):
    for name, value in change.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StoreError, match=message) as refusal:
        Store(address).exists()
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("status", [200, 501])
def test_a_server_without_conditional_writes_is_refused_at_the_start(monkeypatch, status):
    with mock(monkeypatch, status) as objects, pytest.raises(StoreError, match="conditional writes"):
        run(STEADY, f"s3://{BUCKET}/s", {"stop": 10})
    assert not objects


def test_an_error_that_quotes_the_credentials_is_cleaned(monkeypatch):
    reply = f"<Error><Code>Odd</Code><Message>{KEY} and {SECRET}</Message></Error>".encode()
    with mock(monkeypatch, 400, reply), pytest.raises(OSError) as failure:
        Store(f"s3://{BUCKET}/s").files.write("a", b"1")
    assert "Odd: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" in str(failure.value)


@pytest.mark.slow
def test_a_simulation_resumes_from_a_bucket_as_from_a_disk(url, store):
    params = {"size": 32, "sweeps": 200, "frame_every": 50}
    run("ising", url, {**params, "sweeps": 100})
    run("ising", url, params, extend=True)
    run("ising", store, params)

    def everything(results):
        taken = {name: one[:] for name, one in results.frames.items()}
        return dict(results.state), dict(results.records), taken

    np.testing.assert_equal(everything(read_results(url)), everything(read_results(store)))
    assert not find_damage(Store(url))


@pytest.mark.slow
def test_a_fork_goes_to_a_bucket_and_back(url, store, tmp_path):
    run(RING, old := tmp_path / "old.zarr", {"cells": 30, "steps": 20})
    fork(old, url, {"steps": 30})
    run(None, url)
    fork(url, store, {"steps": 40})
    run(None, store)
    np.testing.assert_equal(dict(read_results(store).state), ring.model(ring.Params(30, 40))[0])
    assert not find_damage(Store(url))


def test_a_frozen_writer_cannot_spoil_a_frame(place):
    """The first and the third write the same bytes, which on S3 then have the generation that the second saw."""
    toy_lanes.create(place, "simulation")
    files, head, right = Store(place).files, Store(place).read(), toy_lanes.state_of(0, 3)
    frames.append(files, head, [{"x": np.array([right])}], lambda: None)

    def third():
        toy = toy_lanes.ToyLanes(place, "third")
        toy.commit(toy.reserve(1), 3)
        toy.settle()

    frames.append(files, head, [{"x": np.array([-1])}], third)
    assert read_results(place).frames["x"][:].tolist() == [[right]]
    with pytest.raises(BadInput, match="is not finished: this is 3 of 12 steps"):
        read_input("a", f"{place}:frames/x/", None)
    files.delete([frame_checksums.list_key("x")])
    assert read_results(place).frames["x"][0] == right and not find_damage(Store(place))


def test_a_late_write_cannot_take_frames_out_of_a_shared_file(place, monkeypatch):
    """A slice that never counted leaves the very bytes that the file ends with, so on S3 its generation too."""
    toy_lanes.create(place, "simulation")
    files, head, writes = Store(place).files, Store(place).read(), []
    expected = [toy_lanes.state_of(0, step) for step in (3, 6, 9)]
    frames.append(files, head, [{"x": np.array([value])} for value in expected], lambda: None)
    swap = type(files).swap
    monkeypatch.setattr(type(files), "swap", lambda *given: writes.append(given) or swap(*given))
    toy = toy_lanes.ToyLanes(place, "a")
    for _ in expected:
        toy.commit(toy.reserve(1), 3)
        toy.settle()
    for write in [one for one in writes if "frames/x/c.0.0" in one[1]][:1]:
        swap(*write)
    assert read_results(place).frames["x"][:].ravel().tolist() == expected


def test_a_shared_file_of_frames_grows_with_each_commit(place):
    toy_lanes.create(place, "simulation")
    toy = toy_lanes.ToyLanes(place, "a")
    for _ in range(4):
        toy.commit(toy.reserve(1), 3)
        toy.settle()
        toy_lanes.check_lanes(toy.store, toy.store.read())
    assert len(read_results(place).frames["x"]) == 4 and not find_damage(Store(place))
