"""The `slicewise` command. Its commands import what they need, so that `status` and `--help` stay quick."""

import os
import sys

from cyclopts import CycloptsError, UnusedCliTokensError

from ..storage import Damaged
from ..tasks.errors import REFUSALS, CampaignFailed
from .commands import app
from .output.formats import BAD_INPUT, FAILED, complain


def main() -> None:
    try:
        status = app(sys.argv[1:], exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError as error:
        is_stray = isinstance(error, UnusedCliTokensError) and any(
            "=" in one for one in error.unused_tokens or ()
        )
        hint = " Each parameter needs its own -p NAME=VALUE." if is_stray else ""
        status = complain(f"{error}{hint}", BAD_INPUT)
    except REFUSALS as error:
        status = complain(error, BAD_INPUT)
    except BrokenPipeError:  # As in `slicewise results --csv | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except (CampaignFailed, Damaged, OSError) as error:
        status = complain(error, FAILED)
    sys.exit(status or 0)
