"""The command line. Commands import torch only when they run, so that help is instant."""

import atexit
import gc
import sys
import warnings

import typer

from fastgda.cli.command import command
from fastgda.cli.comparison import compare
from fastgda.cli.demo import demo
from fastgda.cli.jobs import adapt, pretrain
from fastgda.cli.runs import evaluate, report, to_label
from fastgda.cli.serving import assess, export, predict
from fastgda.cli.settings import methods

app = typer.Typer(
    help="Fast domain adaptation for graph neural networks.",
    epilog="Exit codes: 0 done, 1 a bug, 2 bad input, 3 too little memory, 4 a failed read or "
    "write, 5 one of your limits was broken, 130 and 143 stopped by Ctrl-C or SIGTERM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for function in (
    pretrain,
    adapt,
    predict,
    assess,
    to_label,
    evaluate,
    compare,
    report,
    export,
    methods,
    demo,
):
    app.command()(command(function))


def main() -> None:
    warnings.filterwarnings("ignore", "`torch.jit.script`")  # PyG calls it on import
    # Searching torch's objects for cycles, as they load and at exit, is a quarter of a short job.
    if sys.argv[1:2] in (["evaluate"], ["report"]):
        gc.disable()
        atexit.register(gc.freeze)
    app(prog_name="fastgda")
