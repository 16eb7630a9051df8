"""A study under `serve` that nobody watches, and the messages that tell of it."""

import os
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from campaigns import WORKLOADS, assert_steady, begun, checkpoints, command, created, wait_until
from inboxes import Mail, Webhook, inbox
from mounts import mounted
from served import Served, eventually
from slicewise.flows.reporting.notifications import apprise_address
from slicewise.storage import pause, read_results, read_status, unpause
from slicewise.tasks import BadInput
from workloads import troubled

SECRET = "hush0123456789"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served")) as running:
        yield running


def notify(served, address):
    return command("notify", input=f"{address}\n", env=served.environment)


@pytest.mark.parametrize(
    "address", ["", SECRET, f"nothing://{SECRET}", f"http://[{SECRET}", f"https://a/{SECRET} b"]
)
def test_a_bad_address_is_refused_and_not_repeated(address, caplog):
    with pytest.raises(BadInput, match="cannot be used") as refusal:
        apprise_address(address)
    assert SECRET not in str(refusal.value) + caplog.text


@pytest.mark.slow
def test_one_command_sets_up_mail_or_a_webhook_and_shows_no_secret(served):
    with inbox(Mail) as (server, mail), inbox(Webhook) as (host, posts):
        mailed = notify(served, f"mailto://me:{SECRET}%40@{server}?from=me@example.org&to=you@example.org")
        assert mailed.returncode == 0, mailed.stderr
        ((login, message),) = mail
        assert login == ["me", f"{SECRET}@"] and message["To"] == "you@example.org"
        assert "This is a test." in message.get_body("plain").get_content()

        refused = notify(served, f"http://{host}/refused/{SECRET}?key={SECRET}%2B")
        assert refused.returncode == 1 and "not delivered" in refused.stderr and "403" in refused.stderr
        assert [path for path, _ in posts] == [f"/refused/{SECRET}?key={SECRET}%2B"] and len(mail) == 1
        (block,) = served.post("/block_documents/filter", include_secrets=True)
        assert block["data"]["url"].startswith("mailto://")  # The address that works has stayed.
    assert SECRET not in mailed.stderr + refused.stderr
    assert not [file for file in served.folder.glob("*.*") if SECRET.encode() in file.read_bytes()]
    assert SECRET not in served.log
    assert [served.slicewise("notify", "--remove").returncode for _ in range(2)] == [0, 2]
    assert served.post("/automations/filter") == served.post("/block_documents/filter") == []


@pytest.mark.slow
def test_a_campaign_can_be_scheduled_after_an_edit(served, tmp_path):
    source = Path(shutil.copy(WORKLOADS / "troubled.py", tmp_path))
    begun(source, store := tmp_path / "s.zarr")
    pause(store)
    source.write_text(source.read_text().replace("3 * s.u", "4 * s.u"))
    assert "code has changed" in served.slicewise("schedule", store, "--workload", source).stderr
    assert served.slicewise("schedule", store).returncode == 0
    assert served.slicewise("schedule", store, "--remove").returncode == 0


@pytest.mark.slow
def test_ticks_that_are_refused_tell_of_it_once(served, tmp_path):
    store = created(tmp_path / "s.zarr", {"stop": 1000})
    pause(store)
    served.slicewise("schedule", store, "--device=cuda:7")
    unpause(store)
    tick = {"tags": ["auto-scheduled"], "store": str(store)}
    for _ in range(2):
        assert served.ending(served.submit(**tick, device="cuda:7"))["name"] == "Failed"
    assert "no device cuda:7" in served.slicewise("status", store).stdout
    assert served.ending(served.submit(**tick, device="cpu"))["name"] == "Completed"
    events = eventually(lambda: len(found := served.events(store)) >= 3 and found)
    assert sorted(event.rpartition(".")[2] for event in events) == ["done", "recovered", "stalled"]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_ten_campaigns_meet_each_cause_tell_of_it_once_and_end_with_the_right_bits(served, tmp_path):
    causes = {
        "full": "No space left",
        "edited": "code has changed",
        "moved": "moved or deleted",
        "deleted": "moved or deleted",
        "saving": "cannot be saved",
        "check": "`check` has not returned",
        "device": "cpu is set aside",
        "missing": "no device cuda:7",
    }
    stores = {name: tmp_path / name / "s.zarr" for name in [*causes, "sound", "last"]}

    def news():
        by_store = defaultdict(list)
        for _, text in list(posts):
            about, _, message = text.partition(": ")
            by_store[about.rpartition(os.sep)[2]].append(message)
        return by_store

    with (
        mounted(tmp_path / "full", "-t", "tmpfs", "-o", "size=64m", "tmpfs") as disk,
        inbox(Webhook) as (host, posts),
    ):
        assert notify(served, f"http://{host}/{SECRET}").returncode == 0
        for name, store in stores.items():
            store.parent.mkdir(exist_ok=True)
            if name in ("full", "moved"):  # These two are struck while they run.
                created(store, {"stop": 10**6, "rounds": 400})
            else:
                created(store, {}, shutil.copy(WORKLOADS / "troubled.py", store.parent))
            pause(store)
        assert served.slicewise("queue", *stores.values(), "--device=cpu").returncode == 0
        served.slicewise("queue", stores["full"], stores["moved"], "--share=5%")
        served.slicewise("queue", stores["check"], "--hang-after=1s")
        for name in ("saving", "check", "device"):
            (tmp_path / name / name).touch()
        source = tmp_path / "edited/troubled.py"  # Its store has no kept code.
        source.write_text(source.read_text().replace("3 * s.u", "4 * s.u"))
        for store in stores.values():
            unpause(store)
        shutil.move(stores["deleted"], tmp_path / "backup")
        wait_until(lambda: checkpoints(stores["full"]))
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(2**26))
        served.slicewise("queue", stores["missing"], "--device=cuda:7")
        wait_until(lambda: checkpoints(stores["moved"]), 300)
        shutil.move(stores["moved"], tmp_path / "elsewhere")

        # The device has passed over all eight, and has done the two behind them.
        eventually(lambda: all(news()[name] for name in stores), 600)
        assert news()["sound"] == news()["last"] == ["The campaign is done."]
        rows = served.slicewise("queue", "--list").stdout.splitlines()[1:]
        for (name, cause), row in zip(causes.items(), rows, strict=True):
            assert cause in news()[name][0] and cause in row and row.split()[2] == "stalled"
        shown = served.slicewise("status", stores["full"]).stdout
        assert "No space left" in shown and "rate" not in shown and "stalled" in shown

        (disk / "ballast").unlink()
        shutil.copy(WORKLOADS / "troubled.py", source)
        for name in ("saving", "check", "device"):
            (tmp_path / name / name).unlink()
        (tmp_path / "backup").rename(stores["deleted"])
        shutil.rmtree(
            stores["moved"], ignore_errors=True
        )  # A write that was under way may have left folders.
        (tmp_path / "elsewhere").rename(stores["moved"])
        served.slicewise("queue", stores["missing"], "--device=cpu")
        eventually(lambda: any("It is empty." in text for _, text in posts), 600)
        eventually(lambda: len(posts) >= 1 + 3 * len(causes) + 2 + 1)
        for name in causes:
            assert sorted(news()[name][1:]) == ["The campaign goes on.", "The campaign is done."], name
        assert len(posts) == 1 + 3 * len(causes) + 2 + 1
        for name, store in stores.items():
            assert ("set aside" in read_status(store).history_counts) == (name == "device")
            if name in ("full", "moved"):
                assert_steady(store, 10**6)
            else:
                assert read_results(store).state["u"].tolist() == troubled.model()
