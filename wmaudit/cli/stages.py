"""`wmaudit run`, and one command for each of its stages."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from wmaudit.pipeline.jobs import Stage

RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A built-in name such as quick, a TOML file, or a run folder.")
]
OutOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.  [default: runs/<recipe name>]")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in evaluate.rollouts=8.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and load no model.")]


def stage_command(stage: "Stage | None", reports: bool) -> Callable[..., None]:
    """A command that runs the jobs up to `stage`, if any, and then perhaps writes the report."""

    def command(
        recipe: RecipeArgument, out: OutOption = None, overrides: SetOption = None, dry_run: DryRunOption = False
    ) -> None:
        from wmaudit.pipeline.driver import drive, open_audit, report_on
        from wmaudit.pipeline.jobs import raise_if_unfinished

        with open_audit(recipe, overrides or [], out) as audit:
            if dry_run:
                from wmaudit.pipeline.plan import describe_plan

                print(describe_plan(audit, stage))
                return
            with audit.folder.locked():
                left_over = drive(audit, stage) if stage else []
                print(report_on(audit) if reports else audit.folder.path)
            raise_if_unfinished(left_over)

    return command


def register(app: typer.Typer) -> None:
    add = app.command
    add("run", help="Run a whole audit. Repeat the command to resume it.")(stage_command("analyze", reports=True))
    add("collect", help="Collect the transitions and their MIS permutation.")(stage_command("collect", reports=False))
    add("train", help="Run up to training every condition and seed.")(stage_command("train", reports=False))
    add("evaluate", help="Run up to rollouts and judged predictions.")(stage_command("evaluate", reports=False))
    add("analyze", help="Run up to behaviour, calibration and probes.")(stage_command("analyze", reports=False))
    add("report", help="Write the report from the results that exist.")(stage_command(None, reports=True))
