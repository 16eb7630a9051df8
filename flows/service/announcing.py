"""Tells the user's other processes the address and the password of the server of `slicewise serve`.

Slicewise reads the `Announcement`. The `prefect` command reads only Prefect's settings, so both go into the active
profile too, for as long as the server runs.
"""

import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from prefect.context import get_settings_context
from prefect.settings import (
    PREFECT_PROFILES_PATH,
    get_current_settings,
    load_profiles,
    save_profiles,
    temporary_settings,
)

from ...storage.files.notes import write_privately
from ...storage.schema import claims
from ..server import (
    PASSWORD_SETTING,
    URL_SETTING,
    Announcement,
    announcement_file,
    read_announcement,
    served_url_file,
)

log = logging.getLogger("slicewise")


@contextmanager
def announced(url: str, password: str) -> Iterator[Announcement]:
    """A profile that is meant for another server is left alone, and no setting of the user's is replaced."""
    profile, settings = get_settings_context().profile.name, get_current_settings()
    ours, theirs = {URL_SETTING: url, PASSWORD_SETTING: password}, _profile_settings(profile)
    in_force = {URL_SETTING: (settings.api.url or url).rstrip("/")}
    is_for_another = settings.api.key or any(
        given.get(name, value).rstrip("/") != value.rstrip("/")
        for given in (theirs, in_force)
        for name, value in ours.items()
    )
    added = {} if is_for_another else {name: value for name, value in ours.items() if name not in theirs}
    before = _profiles_text()
    after = _edited(profile, added) if added else before
    announcement = Announcement(url, password, claims.this_process(""), profile, added, before, after)
    write_privately(served_url_file(), f"{url}\n")
    # Before the profile, so that what a crash leaves there is known to be ours.
    write_privately(announcement_file(), json.dumps(asdict(announcement)))
    try:
        if added:
            write_privately(_profiles_file(), after)
            log.info("Until this ends, your Prefect profile has %s.", " and ".join(added))
        elif is_for_another:
            log.info(
                "Your Prefect settings are for another server, so the `prefect` command will not use this one."
            )
        yield announcement
    finally:
        withdraw(announcement)


def withdraw(announcement: Announcement) -> None:
    _clear_profile(announcement)
    if read_announcement() == announcement:
        announcement_file().unlink()


def give_up_profile_if_moved(announcement: Announcement) -> None:
    """As after `prefect cloud login`. Prefect would send our password to the new address, and not the user's key."""
    url = _profile_settings(announcement.profile).get(URL_SETTING, announcement.url)
    if url.rstrip("/") != announcement.url:
        _clear_profile(announcement)


def _clear_profile(announcement: Announcement) -> None:
    """What the user has changed meanwhile stays."""
    now = _profile_settings(announcement.profile)
    if ours := [name for name, value in announcement.added.items() if now.get(name) == value]:
        if _profiles_text() == announcement.profiles_after:
            text = announcement.profiles_before  # With its comments, which Prefect drops.
        else:
            text = _edited(announcement.profile, dict.fromkeys(ours))
        write_privately(_profiles_file(), text)


def _profiles_file() -> Path:
    return Path(PREFECT_PROFILES_PATH.value()).resolve()  # A link stays a link.


def _profiles_text() -> str:
    return _profiles_file().read_text() if _profiles_file().exists() else ""


def _profile_settings(name: str) -> dict[str, str]:
    profiles = load_profiles()
    return profiles[name].to_environment_variables() if name in profiles.names else {}


def _edited(profile: str, changes: Mapping[Any, str | None]) -> str:
    """The text of the profiles with these changes. Prefect itself would write in place, to a file of any mode."""
    profiles = load_profiles()
    profiles.update_profile(profile, dict(changes))
    with tempfile.TemporaryDirectory(dir=get_current_settings().home) as folder:
        draft = Path(folder, "profiles.toml")
        with temporary_settings({PREFECT_PROFILES_PATH: draft}):
            save_profiles(profiles)
        return draft.read_text()
