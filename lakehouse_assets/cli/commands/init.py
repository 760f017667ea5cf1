"""`lakehouse init`."""

import shlex
from pathlib import Path

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.output import print_records
from lakehouse_assets.cli.project import PIPELINE_FILE
from lakehouse_assets.model.locations import HOME, default_landing, default_root, is_url

_TEMPLATE = Path(__file__).parents[1] / "template"


@click.command(cls=options.Command, short_help="Write a small working project.")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.root
@options.landing
@options.branch
@options.output
def init(directory: Path, root: str | None, landing: str | None, output: str) -> None:
    """Write a small working project into DIR, which may exist. No file is overwritten."""
    root, landing = root or default_root(), landing or default_landing()
    if (directory / PIPELINE_FILE).exists():
        raise click.ClickException(
            f"{directory / PIPELINE_FILE} exists already. Choose another folder, or move it away."
        )
    if is_url(landing):
        raise click.ClickException(
            f"The sample files go to a local folder, not to {landing}. Pass one as --landing."
        )
    # A relative landing folder is the new project's, since its commands will run there.
    samples = directory / Path(landing).expanduser()
    contents = {
        samples / path.parent.name / path.name: path.read_bytes()
        for path in sorted(_TEMPLATE.glob("*/*.csv"))
    }
    contents[directory / HOME / ".gitignore"] = b"*\n"
    for name in ("README.md", PIPELINE_FILE):
        contents[directory / name] = (_TEMPLATE / name).read_bytes()
    written = [path for path in contents if not path.exists()]
    for path in written:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[path])
    if output == "table":
        click.echo("\n".join(map(str, written)))
    else:
        print_records([{"file": str(path)} for path in written], output)
    command = ["lakehouse", "run"]
    command += ["--root", root] if root != default_root() else []
    command += ["--landing", landing] if landing != default_landing() else []
    command += ["--branch", branch] if (branch := options.given_branch()) else []
    click.echo(f"Next: cd {shlex.quote(str(directory))} && {shlex.join(command)}", err=True)
