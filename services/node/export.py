"""`waggle export`."""

from pathlib import Path
from typing import Annotated

import typer

from common.config.options import DEFAULT_RUN_DIR, RunDir
from common.errors import BadInput

Latest = Annotated[bool, typer.Option("--latest", help="Use the newest checkpoint instead of the best.")]


def export(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    run_dir: RunDir = DEFAULT_RUN_DIR,
    latest: Latest = False,
) -> None:
    """Write a run's best checkpoint as a folder that plain transformers loads."""
    from common.config.layers import load_config
    from common.logs import configure, printable
    from common.runs.folder import RunFolder

    configure("export", for_person=True)
    folder = RunFolder.open(run_dir)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} already exists. Give a new or empty folder, so that nothing is overwritten.")

    from common.language.locating import locate_original
    from common.learning.checkpoints import WEIGHTS
    from services.node.progress import progress_bar
    from services.node.wording import command
    from services.solver.language.trained import choose_checkpoint, export_model

    checkpoint = choose_checkpoint(folder, latest)
    origin, weights = checkpoint.manifest.origin, checkpoint.load(WEIGHTS)
    config = load_config(run_dir=run_dir)
    with progress_bar("Downloading the model") as on_download:
        original = locate_original(config.solver.model, origin, on_download)
    export_model(original, weights, origin.lora_rank, out.resolve())
    print(printable(f"Wrote step {checkpoint.manifest.step} of {origin.name} to {out}. To score it:"))
    print(printable("  " + command("eval", "--model", out, "--tasks", config.proposer.tasks)))
