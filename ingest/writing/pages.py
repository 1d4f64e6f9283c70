"""Users' text in an HTML page."""

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    """Those in the package's `templates` folder. Every value is escaped, and an unknown name is an error."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(money="{:z,.2f}".format)
    return templates
