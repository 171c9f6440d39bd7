"""Fills a page's template, so that whatever came from a file stays text."""

from ccbench.core import __version__
from ccbench.core.text import clock_time, printable, utc_now


def filled(template: str, packages: list[str], **values: object) -> str:
    """The template and its includes are looked for in the `templates` folders of these packages, and of this one."""
    import jinja2  # imported late, since most commands write no page

    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in [*packages, __package__]]),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(version=__version__, made=clock_time(utc_now()), **values)
