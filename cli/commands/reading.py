"""The commands that read campaigns."""

from ... import storage
from ...storage.store import Store
from ...storage.studies import row_of
from ...tasks.errors import BadInput
from ...tasks.options import Options
from ..output import damage
from ..output.formats import FAILED
from ..output.notices import showing_notices
from ..output.results import print_csv, print_results, print_results_json, print_text
from ..output.status import show_statuses
from ..output.tables import print_table
from ..signals import interrupt_on_signals
from ..stores import GivenStores
from .arguments import Campaign, Campaigns, More, Moved, Output, Overwrite


def status(store: Campaigns, /, *more: More, json: bool = False, watch: bool = False) -> int:
    """Show how far a campaign has come, and its faults and recoveries. Several have one line each.

    Parameters
    ----------
    json
        Print a line of JSON for each.
    watch
        Print again at each change, until all are done or have failed.
    """
    given = GivenStores([store, *more])
    show_statuses(given.map(storage.read_status), json, watch, in_brief=given.is_several)
    return given.exit_status


def results(
    store: Campaigns, /, *more: More, json: bool = False, csv: bool = False, text: bool = False
) -> int:
    """Show a campaign's totals and summary, as of its last checkpoint. Several make one table, with a row for each.

    The exit status is 1 if a campaign has failed.

    Parameters
    ----------
    json
        Print the totals and the summary as a line of JSON for each.
    csv
        Print the records of one campaign as CSV, or the table of several.
    text
        Print only what the kernels or the program printed.
    """
    if json + csv + text > 1:
        raise BadInput(
            "Choose --json, for the totals and the summary, or --csv, for the records, or --text, for what was printed."
        )
    given = GivenStores([store, *more])
    if text and given.is_several:
        raise BadInput("--text prints what one campaign printed. Name a single store.")

    def print_line(one: str) -> str:
        print_results_json(found := storage.read_results(one), store=one)
        return found.outcome

    if not given.is_several:
        show = print_results_json if json else print_csv if csv else print_text if text else print_results
        show(found := storage.read_results(store))
        return _exit_status(found.outcome)
    if json:
        outcomes = given.map(print_line).values()
    else:
        print_table(rows := list(given.map(row_of).values()), csv)
        outcomes = [row["campaign", "state"] for row in rows]
    return max(given.exit_status, _exit_status(*outcomes))


def _exit_status(*outcomes: str) -> int:
    return FAILED if "failed" in outcomes else 0


def export(store: Campaign, /, *, output: Output, overwrite: Overwrite = False) -> int:
    """Write a campaign's results, parameters and provenance to one file.

    Parameters
    ----------
    output
        The file. Its name ends in .npz, .h5, .nc or .parquet, which chooses the format.
    """
    interrupt_on_signals()  # So that what was written is removed.
    with showing_notices():
        return _exit_status(storage.export(store, output, overwrite=overwrite))


def report(store: Campaign, /, *, output: Output, overwrite: Overwrite = False) -> int:
    """Write one self-contained HTML page: progress, rates, launch lengths, faults, results and provenance.

    Parameters
    ----------
    output
        The page's file, such as report.html.
    """
    from ..output.report import write_report

    interrupt_on_signals()
    return _exit_status(write_report(store, output, overwrite))


def verify(
    store: Campaigns,
    /,
    *more: More,
    repair: bool = False,
    workload: Moved = None,
    device: str = "auto",
    accept_code: bool = False,
) -> int:
    """Check every checksum, and that each item is covered once.

    Parameters
    ----------
    repair
        Mend what can be mended, computing damaged records again.
    device
        Where to compute them.
    accept_code
        Try although the workload's code has changed. Only the original records are ever written.
    """
    from ...storage.verify import find_damage
    from ...tasks import repair as repairing
    from ...tasks.planning.request import Request

    def verify_one(one: str) -> bool:
        found = left = find_damage(Store(one).require())
        if found and repair:
            options = Options(device=device, accept_code=accept_code)
            left = repairing.repair(Request(workload, one, options=options), found)
        print(f"{one}:\n" if given.is_several and found else given.label(one), end="")
        damage.print_damage(found, left, repair)
        return not left

    given = GivenStores([store, *more])
    return max(0 if all(given.map(verify_one).values()) else FAILED, given.exit_status)
