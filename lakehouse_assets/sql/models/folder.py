"""`lh.sql_models`: a view for each `<schema>/<table>.sql` in a folder."""

import inspect
import os
import re
import textwrap

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.model.pipeline import Declared, Models
from lakehouse_assets.sql.models.files import located, read_text, sql_files
from lakehouse_assets.sql.models.function import Query
from lakehouse_assets.sql.models.graph import Given, Model, connect, view_named

_LEADING_COMMENT = re.compile(r"\s*(?:/\*+(.*?)\*/|((?:[ \t]*--.*?(?:\n|\Z))+))", re.DOTALL)


def sql_models(
    folder: str | os.PathLike[str], *datasets: Declared, dialect: str = "spark"
) -> Models:
    """Declare a view for each `<schema>/<table>.sql`, which reads other models and `datasets`."""
    root = located(folder, "lh.sql_models", "the folder of your models")
    models: dict[str, Model] = {}
    for path in sql_files(root):
        name = ".".join([*path.relative_to(root).parts[:-1], path.stem]).lower()
        if len(path.relative_to(root).parts) != 2 or not is_table_name(name):
            raise DeclarationError(
                f"{path} names no table. A model is <schema>/<table>.sql in {root}, each name a "
                "letter and then letters, digits or underscores. Move or rename it. To leave a "
                "file or folder out, start its name with _."
            )
        if twin := models.get(name):
            raise DeclarationError(f"{twin.query.origin} and {path} are both {name}. Rename one.")
        text = read_text(path)
        query = Query(text, dialect, str(path))
        models[name] = Model(view_named(name, str(path.absolute())), query, _description(text))
    if not models:
        raise DeclarationError(f"{root} has no models. Put each in <schema>/<table>.sql there.")
    return connect(list(models.values()), Given.of(datasets))


def _description(text: str) -> str | None:
    """The comment that the file starts with, less its marks."""
    if not (found := _LEADING_COMMENT.match(text)):
        return None
    if found[2]:
        return textwrap.dedent(re.sub(r"(?m)^[ \t]*--+", "", found[2])).strip() or None
    return inspect.cleandoc(re.sub(r"\n[ \t]*\*(?!\S)", "\n", found[1])).strip(" *\n") or None
