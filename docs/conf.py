"""The settings of the documentation site. Build it with ``make docs``."""

from importlib.metadata import version as installed

project, release = "pyg-fairhet", installed("pyg-fairhet")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = exclude_patterns = ["_templates"]
myst_heading_anchors = 3
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
napoleon_use_ivar = True
html_theme, html_show_copyright = "furo", False
