"""The reports' HTML templates. Whatever they are given is escaped."""

from pathlib import Path

import jinja2

from dogs_cats.base.text import number_text


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "number": number_text,
        "shown": lambda value, figure: figure.text(value),
        "count": "{:,}".format,
        "upper_first": lambda text: text[:1].upper() + text[1:],
    }
    return environment.get_template(template).render(values)
