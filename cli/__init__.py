"""The `slicewise` command. Its commands import what they need, so that `status` and `--help` stay quick."""

import sys

from cyclopts import CycloptsError, UnusedCliTokensError

from ..storage import Damaged
from ..tasks.errors import REFUSALS, CampaignFailed
from .commands import app
from .output.formats import BAD_INPUT, FAILED, complain
from .streams import safe_streams


def main() -> None:
    arguments = sys.argv[1:]
    with safe_streams(only_prints=arguments[:1] == ["results"] or "--watch" in arguments):
        status = _perform(arguments)
    sys.exit(status)


def _perform(arguments: list[str]) -> int:
    try:
        status = app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError as error:
        is_stray = isinstance(error, UnusedCliTokensError) and any(
            "=" in one for one in error.unused_tokens or ()
        )
        hint = " Each parameter needs its own -p NAME=VALUE." if is_stray else ""
        status = complain(f"{error}{hint}", BAD_INPUT)
    except REFUSALS as error:
        status = complain(error, BAD_INPUT)
    except (CampaignFailed, Damaged, OSError) as error:
        status = complain(error, FAILED)
    return status or 0
