"""`lakehouse explore`."""

import gc
import signal
import tempfile
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import click

from lakehouse_assets.cli import options
from lakehouse_assets.delta.diffing.rows import difference, table_names
from lakehouse_assets.delta.log.files import FOLDER
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.explorer.contents import contents
from lakehouse_assets.explorer.diff_page import diff_page
from lakehouse_assets.explorer.document import document
from lakehouse_assets.explorer.finding import one_table
from lakehouse_assets.explorer.serve.server import Routes, Server
from lakehouse_assets.explorer.serve.site import Site
from lakehouse_assets.explorer.tour.play import play as play_tour


@click.command(cls=options.Command, short_help="Step through a table's history in the browser.")
@click.argument("table", required=False)
@options.without_pipeline
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the page here, and do not open it.",
)
@click.option("--tour", is_flag=True, help="Play the tutorial's story on a scratch table.")
@click.option("--diff", is_flag=True, help="Show how --branch differs from the original.")
@click.option("--serve", is_flag=True, help="Serve a live page on loopback, until Ctrl-C.")
@click.option("--play", is_flag=True, help="Serve a scratch table to try SQL on, until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), help="To serve on. Default: 0, a free one.")
@click.option("--no-open", is_flag=True, help="Do not start a browser.")
def explore(
    table: str | None,
    root: str | None,
    out: Path | None,
    tour: bool,
    diff: bool,
    serve: bool,
    play: bool,
    port: int | None,
    no_open: bool,
) -> None:
    """Show TABLE's transaction log, as one self-contained page or live. Default: every table.

    TABLE is a name, a path or a URL. Nothing is written to it.
    """
    if diff and (tour or serve or play):
        raise click.UsageError("--diff writes one page, and takes no --tour, --serve or --play.")
    if play and (table is not None or out is not None or tour or serve):
        raise click.UsageError("--play serves its own table. It takes only --port and --no-open.")
    if play:
        # Here, so that the other commands do not load the SQL engine.
        from lakehouse_assets.explorer.play.playground import playground

        with playground() as routes:
            _serve(routes, port or 0, not no_open)
        return
    if tour and table is not None:
        raise click.UsageError("The tour makes its own table. Give TABLE or --tour, not both.")
    if serve and (tour or out is not None):
        raise click.UsageError("--serve shows tables live, and takes neither --out nor --tour.")
    if serve:
        _serve(Site(options.open_catalog(root), table).routes, port or 0, not no_open)
        return
    if port is not None:
        raise click.UsageError("--port is where to serve. Add --serve or --play.")
    if out is not None:
        _check_destination(out)
    page = _diff_page(root, table) if diff else _log_page(root, table, tour=tour)
    path = out or Path(tempfile.mkdtemp(prefix="lakehouse-explore-")) / "page.html"
    path.write_text(page, encoding="utf-8")
    click.echo(path)
    if out is None and not no_open and not webbrowser.open(path.as_uri()):
        click.echo("No browser could be started. Open that file in one.", err=True)


def _log_page(root: str | None, table: str | None, *, tour: bool) -> str:
    data = play_tour() if tour else contents(options.open_catalog(root), table)
    for each in data["tables"]:
        if "fault" in each:
            click.echo(f"Warning: {each['fault']}", err=True)
    return document(data)


def _diff_page(root: str | None, table: str | None) -> str:
    names = table_names(catalog := options.open_catalog(root, makes_branch=False))
    if table is not None:
        names = [table if table in names else one_table(catalog, table).name]
    return diff_page(difference(catalog, name) for name in names)


def _serve(routes: Routes, port: int, opens: bool) -> None:
    """Print the address, and serve until Ctrl-C or SIGTERM."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    gc.freeze()  # Or parsing a long log has the collector walk all that was imported, repeatedly.
    with suppress(KeyboardInterrupt), Server(routes, port) as server:
        click.echo(server.url)
        click.echo("Open that address in a browser. Ctrl-C stops the explorer.", err=True)
        if opens:  # Starting some browsers waits until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()


def _check_destination(out: Path) -> None:
    for folder in out.resolve().parents:
        if (folder / FOLDER).is_dir():
            raise DeclarationError(
                f"{out} lies inside the Delta table {folder}, and exploring never writes to a "
                "table. Give --out a path outside it."
            )
    if not out.parent.is_dir():
        raise DeclarationError(f"There is no folder {out.parent}. Create it, or change --out.")
