"""The `slicewise` command. Its commands import what they need, so that `status` and `--help` stay quick."""

import os
import sys

from cyclopts import CycloptsError, MissingArgumentError

from ..storage import Damaged
from ..tasks.errors import REFUSALS, CampaignFailed
from .commands import app
from .output import BAD_INPUT, FAILED, complain


def main() -> None:
    try:
        status = app(sys.argv[1:], exit_on_error=False, print_error=False, result_action="return_value")
        sys.stdout.flush()
    except CycloptsError as error:
        hint = " Each parameter needs its own -p NAME=VALUE." * (
            sys.argv[1:2] == ["run"] and not isinstance(error, MissingArgumentError)
        )
        status = complain(f"{error}{hint}", BAD_INPUT)
    except REFUSALS as error:
        status = complain(error, BAD_INPUT)
    except BrokenPipeError:  # As in `slicewise results --csv | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except (CampaignFailed, Damaged, OSError) as error:
        status = complain(error, FAILED)
    except KeyboardInterrupt:
        status = 0
    sys.exit(status or 0)
