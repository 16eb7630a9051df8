"""The commands, with their arguments and their help."""

from importlib.metadata import version

from cyclopts import App, Parameter

from . import queueing, reading, running, steering, trying, unattended

app = App(
    name="slicewise",
    help="Run a GPU computation for weeks: short launches, checkpoints, and the same bits after any crash.",
    version=lambda: version("slicewise"),
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
)
for command in (
    *(running.run, running.create, running.fork, running.resume, steering.pause),
    *(unattended.serve, unattended.schedule, queueing.queue, unattended.notify),
    *(reading.status, reading.results, reading.export, reading.report, reading.verify),
    *(trying.check, trying.debug, trying.profile, trying.devices),
):
    app.command(command)
app.command(steering.set_limits, name="set")
app.register_install_completion_command(help="Set up your shell to complete commands and options.")
