"""A store in an S3 bucket, which several machines can share.

The address, region and credentials come from AWS's usual environment variables and from nowhere else, so
no metadata service is ever asked.
"""

import math
import os
import re
import uuid
from collections.abc import Iterable
from typing import Any

from ..errors import StoreError
from .base import PRIVATE, File, Files, file_of

SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
MOST_KEPT_BYTES = 2**20

_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])/+([^?#@]*[^?#@/])/*")


class Bucket(Files):
    generations_repeat = True  # An ETag is a digest of the content.

    def __init__(self, url: str) -> None:
        if not (parts := _URL.fullmatch(url)) or {"", ".", ".."} & set(parts[2].split("/")):
            # It is not repeated here, since it may hold a password.
            raise StoreError(
                "Write a store on S3 as s3://BUCKET/NAME, with no credentials or options in it. Those come from "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and AWS_ENDPOINT_URL."
            )
        self._bucket, self._prefix = parts.groups()
        self.root = f"s3://{self._bucket}/{self._prefix}"
        self._last_read = "", File(None)

    def read(self, key: str) -> File:
        """The head is read twice a second, so the last file is fetched again only if it has changed."""
        last_key, last = self._last_read
        (found,) = self._results(
            [self._store.read(key, if_not_equal=last.generation if key == last_key else None)]
        )
        file = last if found.state == "unspecified" else file_of(found)
        if file.content and len(file.content) <= MOST_KEPT_BYTES:
            self._last_read = key, file
        return file

    def delete(self, keys: Iterable[str]) -> None:
        self._results([self._store.write(key, None) for key in keys])

    def delete_folder(self, folder: str) -> None:
        self.delete(self._below(f"{folder}/"))

    def room(self) -> float:
        return math.inf

    def make_folders(self, folders: Iterable[str]) -> None:
        """A bucket has none."""

    def check_usable(self) -> None:
        try:
            # A listing, since a read takes a missing bucket for a missing file.
            self._below(f"{PRIVATE}/head")
        except (PermissionError, FileNotFoundError) as error:
            raise StoreError(f"{self.root} cannot be read: {error}") from None

    def check_writable(self) -> None:
        """Some servers accept a condition and ignore it, and two machines would then overwrite each other."""
        key = f"{PRIVATE}/probe-{uuid.uuid4().hex}"
        try:
            missing = self.see([key])
            obeyed = self.swap({key: b"1"}, missing) and not self.swap({key: b"2"}, missing)
            first = self.see([key])
            obeyed = obeyed and self.swap({key: b"3"}, first) and not self.swap({key: b"4"}, first)
            self.delete([key])
        except PermissionError as error:
            raise StoreError(f"{self.root} cannot be written: {error}") from None
        except _Unsupported:
            obeyed = False
        if not obeyed:
            raise StoreError(
                f"The server of {self.root} does not obey conditional writes (If-Match and If-None-Match), which "
                "keep writers from undoing each other's work. Use one that does, such as Amazon S3 or SeaweedFS."
            )

    def _open(self) -> Any:
        import tensorstore

        if missing := [name for name in SECRETS[:2] if not os.environ.get(name)]:
            raise StoreError(
                f"{self.root} needs credentials. Set {' and '.join(missing)} in the environment."
            )
        spec = {
            "driver": "s3",
            "bucket": self._bucket,
            "path": f"{self._prefix}/",
            "use_conditional_write": True,
            "aws_credentials": {"type": "environment"},
            # Briefly, since a campaign has patience of its own, which yields to a stop.
            "s3_request_retries": {"max_retries": 3, "initial_delay": "0.1s", "max_delay": "1s"},
        }
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            if not re.fullmatch(r"https?://[^@?#\s]+", endpoint):
                raise StoreError(
                    "Write AWS_ENDPOINT_URL as http://HOST:PORT or https://HOST, with no credentials."
                )
            spec |= {"endpoint": endpoint.rstrip("/"), "aws_region": region or "us-east-1"}
        elif region:
            spec["aws_region"] = region
        try:
            return tensorstore.KvStore.open(spec).result()
        except ValueError:
            raise StoreError(
                f"TensorStore does not accept the address {self.root}. Choose another."
            ) from None

    def _explain(self, message: str) -> OSError:
        """These go to the logs and the campaign's history, and a server's reply may quote the credentials."""
        status = found[1] if (found := re.search(r"http_response_code='(\d+)'", message)) else ""
        message = message.partition(" [")[0] + (f" (status {status})" if status else "")
        for name in SECRETS:
            message = message.replace(os.environ.get(name) or name, name)
        if status in ("401", "403"):
            return PermissionError(f"the server refuses the credentials in the environment: {message}")
        if status == "404":
            return FileNotFoundError(f"there is no bucket {self._bucket}. Create it first.")
        return _Unsupported(message) if status == "501" else OSError(f"{self.root}: {message}")

    def _below(self, prefix: str) -> list[str]:
        (keys,) = self._results([(self._store + prefix).list()])
        return [prefix + key.decode() for key in keys]

    def list(self, folder: str) -> list[str]:
        prefix = f"{folder}/" if folder else ""
        names = {key.removeprefix(prefix).partition("/")[0] for key in self._below(prefix)}
        return [prefix + name for name in sorted(names) if name]


class _Unsupported(OSError):
    """The server says that it lacks a feature."""
