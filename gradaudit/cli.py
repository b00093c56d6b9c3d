"""The command line. Commands import their work late, so that --help answers at once.

A parameter that has the name of a setting becomes that setting.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gradaudit import __version__
from gradaudit.commands import stdio
from gradaudit.commands.usage import Command
from gradaudit.support.errors import UsageError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Ops = Annotated[
    list[str] | None,
    Argument(
        metavar="[OP ...]", help="A catalogue name or glob, FILE.py, FILE.py::NAME, FILE.toml or module:callable."
    ),
]
Tag = Annotated[list[str] | None, Option("--tag", metavar="T", help="Only ops with this tag.")]
Dtype = Annotated[
    list[str] | None,
    Option(
        "--dtype", metavar="D,...", help="float16 bfloat16 float32 float64 complex64 complex128. Default: the op's."
    ),
]
Mode = Annotated[
    list[str] | None,
    Option(
        "--mode",
        metavar="M,...",
        help="value reverse forward reverse-reverse forward-reverse forward-forward rejects all. "
        "Default: value and reverse.",
    ),
]
Execution = Annotated[
    list[str] | None, Option("--execution", metavar="E,...", help="eager (default) graph dynamic jit all.")
]
Device = Annotated[str | None, Option(metavar="DEV", help="cpu (default), gpu or gpu:N. Never falls back.")]
Seed = Annotated[int | None, Option(metavar="S", help="The seed of all draws. Default: 0.")]
Set = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Pin a draw, also beyond its range.")]
Shape = Annotated[list[str] | None, Option("--shape", metavar="4,8", help="One for each input of a module:callable.")]
Inputs = Annotated[
    str | None, Option(metavar="FILE", help="Real arguments for a module:callable: .npz, .safetensors or .pt.")
]
Framework = Annotated[
    str | None, Option("--backend", metavar="B", help="tensorflow, torch, jax or numpy, if the function hides it.")
]
Large = Annotated[bool | None, Option("--large/--no-large", help="Draw sizes around tile edges, such as 129 and 1025.")]
Tolerance = Annotated[
    float | None, Option(metavar="X", help="A plain bound on max error, in place of the derived one.")
]
Rtol = Annotated[float | None, Option(metavar="X", help="Allow this relative error on top, as behind a solver.")]
Outputs = Annotated[
    list[str] | None, Option("--outputs", metavar="O,...", help="Differentiate only these, by position or name.")
]
Backward = Annotated[
    str | None, Option(metavar="MODULE:NAME", help="backward(dy, *inputs), for a function in plain numpy.")
]
Baseline = Annotated[str | None, Option(metavar="MODULE:NAME", help="Fail if less accurate than this implementation.")]
Within = Annotated[float | None, Option(metavar="X", help="The times its error that still pass. Default: 2.")]
Method = Annotated[str | None, Option(metavar="M", help="jacobian or probe. Default: by the size.")]
Allow = Annotated[
    list[str] | None,
    Option("--allow", metavar="NAME,...", help="Accept a situation or a warning, such as overwrites-input."),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="Default: gradaudit.toml or pyproject.toml.")]
Strict = Annotated[bool | None, Option("--strict/--no-strict", help="Exit 1 on any verdict but pass.")]
Tf32 = Annotated[bool | None, Option("--tf32/--no-tf32", help="Let a GPU multiply float32 in TF32. Default: no.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="For one case. Default: 300.")]
InProcess = Annotated[bool, Option("--in-process", help="No workers and no timeout, for a debugger.")]
Out = Annotated[list[str] | None, Option(metavar="FILE", help="Write .csv, .json, .xml (JUnit), .html or .md.")]
Format = Annotated[
    str | None, Option("--format", metavar="F", help="What goes to stdout: table (default), csv or json.")
]
TableOrJson = Annotated[str | None, Option("--format", metavar="F", help="table (default) or json.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show every case, and every fault in full.")]
Logs = Annotated[bool, Option("--logs", help="Show what the framework and your code print.")]


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context, version: Annotated[bool, Option("--version", help="Show the version.")] = False
) -> None:
    """Tells you whether your gradients are right.

    Try: gradaudit run lrn --dtype float16
    """
    if version or not context.invoked_subcommand:
        print(f"gradaudit {__version__}" if version else context.get_help())
        raise typer.Exit(0 if version else 2)


@app.command(
    cls=Command,
    epilog="""
    gradaudit run lrn --dtype float16
    gradaudit run my_ops.py --mode all --out report.html
    gradaudit run mypkg.ops:gelu --shape 4,8
    gradaudit run mypkg.ops:gelu --inputs batch.npz
    """,
)
def run(
    ops: Ops = None,
    dtypes: Dtype = None,
    modes: Mode = None,
    executions: Execution = None,
    device: Device = None,
    cases: Annotated[
        int | None, Option(metavar="N", help="For each op, dtype, mode and execution. Default: 20.")
    ] = None,
    seed: Seed = None,
    set: Set = None,
    shapes: Shape = None,
    inputs: Inputs = None,
    backend: Framework = None,
    large: Large = None,
    tags: Tag = None,
    config: Config = None,
    tolerance: Tolerance = None,
    rtol: Rtol = None,
    outputs: Outputs = None,
    backward: Backward = None,
    baseline: Baseline = None,
    within: Within = None,
    method: Method = None,
    allow: Allow = None,
    tf32: Tf32 = None,
    strict: Strict = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", help="Default: what cores and memory allow.")
    ] = None,
    timeout: Timeout = None,
    in_process: InProcess = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only the Ith of N parts of the sweep.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the sweep that --out holds.")] = False,
    out: Out = None,
    format: Format = None,
    verbose: Verbose = False,
    logs: Logs = False,
) -> int:
    """Audit ops. With no OP and no config, those tagged core.

    Exits 0 if there is no finding, 1 if there is one, and 2 if the audit could not be done.
    """
    from gradaudit.commands import flags
    from gradaudit.commands.run import run

    return run(flags.over_config(config, locals()), resume=resume, verbose=verbose, logs=logs)


@app.command(
    cls=Command,
    epilog="""
    gradaudit locate train.py
    gradaudit locate train.py --only 'blocks.0*' -- --batch-size 4
    """,
)
def locate(
    script: Annotated[str, Argument(metavar="SCRIPT.py", help="A training script. It needs no change.")],
    args: Annotated[list[str] | None, Argument(metavar="[-- ARGS]", help="The script's own arguments.")] = None,
    module: Annotated[bool, Option("--module", "-m", help="The script is a module, as for python -m.")] = False,
    step: Annotated[
        str | None, Option(metavar="N|nonfinite", help="Train until this step, or the first NaN. Default: 1.")
    ] = None,
    budget: Annotated[float | None, Option(metavar="SECONDS", help="For the audit; likely units come first.")] = None,
    only: Annotated[list[str] | None, Option(metavar="UNIT", help="Audit only this path, name or glob.")] = None,
    save: Annotated[
        Path, Option(metavar="FOLDER", help="For the culprits' tensors. Default: gradaudit-culprits.")
    ] = Path("gradaudit-culprits"),
    config: Config = None,
    allow: Allow = None,
    seed: Seed = None,
    strict: Strict = None,
    out: Out = None,
    format: Format = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Unfold the whole tree.")] = False,
    logs: Annotated[bool, Option("--logs", help="Show what your code prints during the audit.")] = False,
) -> int:
    """Find the faulty op or layer in a training script.

    The script is stopped after one step, and each part of that is audited. Exits 1 for a fault, and 2 for a gap.
    """
    from gradaudit.commands import flags
    from gradaudit.commands.locate import Locate
    from gradaudit.locating.script import Script
    from gradaudit.locating.search_options import SearchOptions

    settings = flags.over_known(config, locals())
    options = SearchOptions(budget, only or (), settings.known, settings.allow, settings.seed)
    return Locate(
        Script.of(script, module, args or (), step), settings, options, save.expanduser(), verbose, logs
    ).run()


@app.command(
    cls=Command,
    epilog="""
    gradaudit compare "python train.py" "python train.py --accumulate 4"
    gradaudit compare "python train.py" "torchrun --nproc-per-node 2 train.py"
    gradaudit compare --record /shared/two-nodes "torchrun --nnodes 2 train.py"
    """,
)
def compare(
    runs: Annotated[list[str], Argument(metavar="A B", help="Each is a command in quotes, or a record's folder.")],
    step: Annotated[int | None, Option(metavar="N", help="The optimiser step to compare. Default: 1.")] = None,
    record: Annotated[Path | None, Option(metavar="FOLDER", help="Record one command, to compare it later.")] = None,
    limit: Annotated[float | None, Option("--timeout", metavar="SECONDS", help="For one run. Default: 3600.")] = None,
    config: Config = None,
    strict: Strict = None,
    out: Out = None,
    format: Format = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Unfold the whole tree.")] = False,
    logs: Annotated[bool, Option("--logs", help="Show what the commands print.")] = False,
) -> int:
    """Compare the gradients of two training runs.

    Both run unedited as far as the optimiser's step. Exits 1 if they differ, and 2 if they cannot be compared.
    """
    from gradaudit.commands import flags
    from gradaudit.commands.compare import compare

    return compare(runs, flags.over_known(config, locals()), step, limit, record, verbose, logs)


@app.command(
    "list",
    cls=Command,
    epilog="""
    gradaudit list --tag core
    gradaudit list 'torch.*'
    """,
)
def list_ops(ops: Ops = None, tags: Tag = None, format: TableOrJson = None) -> int:
    """List the ops in the catalogue or in a file."""
    from gradaudit.commands import flags
    from gradaudit.commands.list_ops import list_ops

    return list_ops(flags.over_catalogue(locals()))


@app.command(
    cls=Command,
    epilog="""
    gradaudit replay lrn --dtype float16 --case 7 -v
    gradaudit replay results.json --save case.npz
    """,
)
def replay(
    source: Annotated[str, Argument(metavar="OP|RESULTS.json", help="An op as for run, or a results file.")],
    dtypes: Annotated[str | None, Option("--dtype", metavar="D", help="The case's dtype.")] = None,
    case: Annotated[int | None, Option(metavar="N", help="The case's number. Default: 0.")] = None,
    case_id: Annotated[str | None, Option("--id", metavar="ID", help="In a file. Default: the first failure.")] = None,
    modes: Annotated[str | None, Option("--mode", metavar="M", help="The case's mode. Default: reverse.")] = None,
    executions: Annotated[str | None, Option("--execution", metavar="E", help="Default: eager.")] = None,
    device: Device = None,
    seed: Seed = None,
    set: Set = None,
    shapes: Shape = None,
    inputs: Inputs = None,
    backend: Framework = None,
    large: Large = None,
    tolerance: Tolerance = None,
    rtol: Rtol = None,
    outputs: Outputs = None,
    backward: Backward = None,
    baseline: Baseline = None,
    within: Within = None,
    method: Method = None,
    allow: Allow = None,
    tf32: Tf32 = None,
    save: Annotated[Path | None, Option(metavar="FILE.npz", help="Save the inputs and both Jacobians.")] = None,
    timeout: Timeout = None,
    in_process: InProcess = False,
    format: Format = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Say how the verdict came about.")] = False,
    logs: Logs = False,
) -> int:
    """Run one case again, exactly as it ran. With a results file, flags change the stored case."""
    from gradaudit.commands import flags
    from gradaudit.commands.replay import replay

    return replay(source, flags.parsed(locals()), case, case_id, save, verbose=verbose, logs=logs)


@app.command(
    cls=Command,
    epilog="""
    gradaudit report results.json --out report.html
    gradaudit report shard-*.json --gate
    """,
)
def report(
    files: Annotated[list[Path], Argument(metavar="RESULTS.json ...", help="One run, or the shards of one.")],
    gate: Annotated[bool, Option("--gate", help="Exit as one whole run would have, and 2 if incomplete.")] = False,
    out: Out = None,
    format: Format = None,
    verbose: Verbose = False,
) -> int:
    """Show, merge or convert stored results."""
    from gradaudit.commands import flags
    from gradaudit.commands.report import report

    return report(files, flags.alone(locals()), format is not None, verbose, gate)


@app.command(
    cls=Command,
    epilog="""
    gradaudit diff main.json branch.json
    """,
)
def diff(
    old: Annotated[Path, Argument(metavar="OLD.json", help="The results to compare with.")],
    new: Annotated[Path, Argument(metavar="NEW.json", help="The results after the change.")],
    verbose: Verbose = False,
) -> int:
    """Compare two stored runs. Exits 1 on a regression, and otherwise 2 if one is incomplete."""
    from gradaudit.commands.diff import diff

    return diff(old, new, verbose)


@app.command(
    cls=Command,
    epilog="""
    gradaudit coverage --tag core
    """,
)
def coverage(ops: Ops = None, tags: Tag = None, format: TableOrJson = None) -> int:
    """Count the TensorFlow gradients that the ops run."""
    from gradaudit.commands import flags
    from gradaudit.commands.coverage import coverage

    return coverage(flags.over_catalogue(locals()))


def main() -> None:
    stdio.install()
    code, message = 0, None
    try:
        code = app(prog_name="gradaudit", standalone_mode=False)
    except UsageError as error:
        message = str(error)
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
    if message := message or stdio.lost_output():
        from gradaudit.model.prose import printable

        print(f"error: {printable(message)}", file=stdio.own(stderr=True), flush=True)
    sys.exit(code or 2 * bool(message))
