import threading

import pytest
from slicewise.storage.threads import WritingThreads


def test_refused_work_is_done_by_the_caller():
    threads = WritingThreads(1)
    threads.shutdown()
    assert threads.submit(threading.get_ident).result() == threading.get_ident()


def test_work_queued_for_a_thread_that_cannot_start_is_not_also_done_by_the_caller(monkeypatch):
    def start(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", start)
    written = []
    with pytest.raises(RuntimeError, match="can't start"):
        WritingThreads(1).submit(written.append, "chunk")
    assert written == []
